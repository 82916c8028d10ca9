"""kvtier.umbp, where engines look for UMBP."""

from kvtier.umbp import *  # noqa: F403
from kvtier.umbp import __all__ as __all__
