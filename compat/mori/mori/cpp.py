"""The names that MORI's native module has for UMBP."""

from kvtier.umbp import *  # noqa: F403
from kvtier.umbp import __all__ as __all__
