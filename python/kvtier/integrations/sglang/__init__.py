"""SGLang's HiCache storage backend and direct linker. docs/sglang.md has the flags."""

from kvtier.integrations.sglang.linker import KVTierLinker
from kvtier.integrations.sglang.storage import KVTierStorage

__all__ = ["KVTierLinker", "KVTierStorage"]
