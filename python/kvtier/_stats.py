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
    over_budget: int


class TenantTierStats(TypedDict):
    """One tenant's part of one tier."""

    name: str
    quota_bytes: int
    used_bytes: int
    blocks: int
    evictions: int


class TenantStats(TypedDict):
    """One tenant's figures. The default tenant's name is empty."""

    name: str
    lookup_keys: int
    lookup_hits: int
    hits: int
    misses: int
    puts: int
    rejected: int
    tiers: list[TenantTierStats]


class Stats(TypedDict):
    """Counts of blocks, over all stores that share the pool, since its owner opened it."""

    role: str
    notice: str
    owner_pid: int
    epoch: int
    clients: int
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
    tenants: list[TenantStats]
