"""A tiered store for the KV cache of LLM engines. Start with `kvtier.open()`."""

from kvtier._layers import LayerReader
from kvtier._native import (
    MAX_BLOCK_BYTES,
    MAX_KEY_BYTES,
    MAX_OPEN_REQUESTS,
    Addresses,
    Completion,
    ConfigError,
    Reader,
    Reservation,
    Status,
    Store,
    StoreError,
    View,
    __version__,
)
from kvtier._open import open
from kvtier._stats import Stats, TenantStats, TenantTierStats, TierStats

__all__ = [
    "MAX_BLOCK_BYTES",
    "MAX_KEY_BYTES",
    "MAX_OPEN_REQUESTS",
    "Addresses",
    "Completion",
    "ConfigError",
    "LayerReader",
    "Reader",
    "Reservation",
    "Stats",
    "Status",
    "Store",
    "StoreError",
    "TenantStats",
    "TenantTierStats",
    "TierStats",
    "View",
    "__version__",
    "open",
]
