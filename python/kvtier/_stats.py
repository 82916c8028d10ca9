"""The shape of `Store.stats()`. include/kvtier/stats.h defines each field."""

from typing import TypedDict


class TierStats(TypedDict):
    """One tier's state. Counts are of blocks, and run from the moment the tier was opened."""

    name: str
    type: str
    state: str
    reason: str
    access: str
    capacity_bytes: int
    used_bytes: int
    footprint_bytes: int
    index_bytes: int
    pinned_bytes: int
    blocks: int
    hits: int
    misses: int
    read_bytes: int
    writes: int
    written_bytes: int
    evictions: int
    corrupt: int
    io_errors: int
    recovered: int
    device_reads: int
    device_writes: int


class Stats(TypedDict):
    """Counts of blocks, over all stores of this process that share the same tiers."""

    lookup_keys: int
    lookup_hits: int
    hits: int
    misses: int
    puts: int
    rejected: int
    timeouts: int
    corrupt: int
    io_errors: int
    size_mismatches: int
    promotions: int
    shared_reads: int
    lost_writes: int
    write_behind_bytes: int
    tiers: list[TierStats]
