"""The shape of `Store.stats()`, which `make format` takes from include/kvtier/stats.h."""

from typing import TypedDict


class Latency(TypedDict):
    buckets: list[int]
    total_ns: int


class TierStats(TypedDict):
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
    device_written_bytes: int
    over_budget: int
    over_budget_bytes: int
    open_breakers: int
    queue_depth: int
    read_latency: Latency
    write_latency: Latency


class TenantTierStats(TypedDict):
    name: str
    quota_bytes: int
    used_bytes: int
    blocks: int
    evictions: int


class TenantStats(TypedDict):
    name: str
    lookup_keys: int
    lookup_hits: int
    hits: int
    misses: int
    puts: int
    rejected: int
    read_bytes: int
    written_bytes: int
    tiers: list[TenantTierStats]


class ClientStats(TypedDict):
    pid: int
    tenant: str
    name_space: str
    attached_seconds: int
    lookup_keys: int
    lookup_hits: int
    hits: int
    misses: int
    puts: int
    rejected: int
    read_bytes: int
    written_bytes: int


class Rejections(TypedDict):
    no_room: int
    long_chain: int
    busy: int
    deadline: int
    hold_limit: int


class Estimate(TypedDict):
    capacity_percent: int
    capacity_bytes: int
    lookup_keys: int
    lookup_hits: int


class ClusterStats(TypedDict):
    node_id: str
    address: str
    master: str
    state: str
    reason: str
    transport: str
    nodes: int
    silent_peers: int
    resyncs: int
    hits: int
    misses: int
    corrupt: int
    read_bytes: int
    rdma_read_bytes: int
    writes: int
    written_bytes: int
    served: int
    served_bytes: int
    received: int
    received_bytes: int


class Stats(TypedDict):
    role: str
    notice: str
    version: str
    dashboard: str
    owner_pid: int
    epoch: int
    uptime_seconds: int
    bypassed: bool
    clients: int
    lookup_keys: int
    lookup_hits: int
    hits: int
    misses: int
    puts: int
    rejected: int
    read_bytes: int
    written_bytes: int
    timeouts: int
    corrupt: int
    io_errors: int
    size_mismatches: int
    promotions: int
    shared_reads: int
    lost_writes: int
    write_behind_bytes: int
    write_behind_limit_bytes: int
    dropped_log_lines: int
    rejections: Rejections
    lookup_latency: Latency
    get_latency: Latency
    put_latency: Latency
    tiers: list[TierStats]
    tenants: list[TenantStats]
    attached: list[ClientStats]
    estimates: list[Estimate]
    cluster: ClusterStats | None
