"""UMBP's mutable config. Each field that matters stands for a variable of the table."""

import enum
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kvtier.umbp._enums import (
    CacheRemoteAdmission,
    UMBPDurabilityMode,
    UMBPIoBackend,
    UMBPMedium,
    UMBPRole,
    UMBPSsdLayoutMode,
)
from kvtier.umbp._variables import TABLE, private_folder, read_environment

_RANK_VARIABLES = "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID", "MPI_LOCALRANKID"
_ROLES = dict(zip(("standalone", "leader", "follower"), UMBPRole, strict=True))
# What SGLang adds to give each rank a store of its own. Here the ranks of a host share one.
_RANK_FOLDER = re.compile(r"(dp|pp|tp|rank)\d+(_(pp|tp)\d+)*")
_RANK_OF_NODE = re.compile(r":dp\d+:pp\d+:tp\d+$")


class _Bound:
    """A field that has its variable's default until it is assigned."""

    def __init__(self, variable: str, choices: type[enum.Enum] | None) -> None:
        self.variable, self._choices = TABLE[variable], choices

    def __get__(self, section: object, owner: type) -> Any:
        return self if section is None else self.parse(self.variable.default)

    def parse(self, text: str) -> Any:
        if self._choices:
            return next((one for one in self._choices if one.name.lower() == text.lower()), text)
        if self.variable.kind == "flag":
            return text == "1"
        return {"whole": int, "share": float}.get(self.variable.kind, str)(text)


def _bound(variable: str, choices: type[enum.Enum] | None = None) -> Any:
    return _Bound(variable, choices)


def _text(value: object) -> str:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


class _Section:
    """Defaults live in the class, so an instance holds only its sections and what was assigned."""

    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(type(self), name) and name not in type(self).__annotations__:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(fields)})"

    def _fields(self) -> Iterator[tuple["_Section", str, _Bound]]:
        for name, field in vars(type(self)).items():
            if isinstance(field, _Bound):
                yield self, name, field
        for value in list(vars(self).values()):
            if isinstance(value, _Section):
                yield from value._fields()


class UMBPDramConfig(_Section):
    capacity_bytes: int = _bound("UMBP_DRAM_CAPACITY")
    high_watermark: float = _bound("UMBP_DRAM_HIGH_WM")
    low_watermark: float = _bound("UMBP_DRAM_LOW_WM")
    use_hugepages: bool = _bound("UMBP_DRAM_USE_HUGEPAGES")
    hugepage_size: int = _bound("UMBP_DRAM_HUGEPAGE_SIZE")
    numa_node: int = _bound("UMBP_DRAM_NUMA_NODE")
    numa_nodes: list[int]
    prefault: bool = _bound("UMBP_DRAM_PREFAULT")
    use_shared_memory: bool = False
    shm_name: str = "/umbp_dram"
    numa_strict: bool = False
    prefault_threads: int = 0
    max_mr_bytes: int = 0

    def __init__(self) -> None:
        self.numa_nodes = []


class UMBPIoConfig(_Section):
    backend: UMBPIoBackend = _bound("ssd.io.backend", UMBPIoBackend)
    queue_depth: int = _bound("ssd.io.queue_depth")


class UMBPDurabilityConfig(_Section):
    mode: UMBPDurabilityMode = _bound("UMBP_SSD_DURABILITY", UMBPDurabilityMode)
    enable_background_gc: bool = True


class UMBPSsdConfig(_Section):
    enabled: bool = _bound("UMBP_SSD_ENABLED")
    storage_dir: str = _bound("UMBP_SSD_DIR")
    capacity_bytes: int = _bound("UMBP_SSD_CAPACITY")
    layout_mode: UMBPSsdLayoutMode = UMBPSsdLayoutMode.SegmentedLog
    segment_size_bytes: int = _bound("UMBP_SSD_SEGMENT_SIZE")
    high_watermark: float = _bound("UMBP_SSD_HIGH_WM")
    low_watermark: float = _bound("UMBP_SSD_LOW_WM")
    io: UMBPIoConfig
    durability: UMBPDurabilityConfig
    direct_io: bool = _bound("UMBP_SSD_DIRECT_IO")
    verify_crc: bool = _bound("UMBP_SSD_VERIFY_CRC")
    single_flight_reads: bool = _bound("UMBP_SSD_SINGLE_FLIGHT")
    tier_io_threads: int = _bound("UMBP_SSD_TIER_IO_THREADS")
    shard_io_threads: int = _bound("UMBP_SSD_SHARD_IO_THREADS")
    ssd_backend: str = _bound("UMBP_SSD_BACKEND")
    spdk_bdev_name: str = _bound("UMBP_SPDK_BDEV")
    spdk_reactor_mask: str = _bound("UMBP_SPDK_REACTOR_MASK")
    spdk_mem_size_mb: int = _bound("UMBP_SPDK_MEM_MB")
    spdk_nvme_pci_addr: str = _bound("UMBP_SPDK_NVME_PCI")
    spdk_nvme_ctrl_name: str = _bound("UMBP_SPDK_NVME_CTRL")
    spdk_io_workers: int = _bound("UMBP_SPDK_IO_WORKERS")
    spdk_proxy_shm_name: str = _bound("UMBP_SPDK_PROXY_SHM")
    spdk_proxy_bin: str = _bound("UMBP_SPDK_PROXY_BIN")
    spdk_proxy_tenant_id: int = _bound("UMBP_SPDK_PROXY_TENANT_ID")
    spdk_proxy_tenant_quota_bytes: int = _bound("UMBP_SPDK_PROXY_TENANT_QUOTA_BYTES")
    spdk_proxy_max_channels: int = _bound("UMBP_SPDK_PROXY_MAX_CHANNELS")
    spdk_proxy_data_per_channel_mb: int = _bound("UMBP_SPDK_PROXY_DATA_PER_CHANNEL_MB")
    spdk_proxy_startup_timeout_ms: int = _bound("UMBP_SPDK_PROXY_TIMEOUT_MS")
    spdk_proxy_auto_start: bool = _bound("UMBP_SPDK_PROXY_AUTO_START")
    spdk_proxy_idle_exit_timeout_ms: int = _bound("UMBP_SPDK_PROXY_IDLE_EXIT_TIMEOUT_MS")
    spdk_proxy_allow_borrow: bool = _bound("UMBP_SPDK_PROXY_ALLOW_BORROW")
    spdk_proxy_reserved_shared_bytes: int = _bound("UMBP_SPDK_PROXY_RESERVED_SHARED_BYTES")

    def __init__(self) -> None:
        self.storage_dir = str(private_folder())
        self.io, self.durability = UMBPIoConfig(), UMBPDurabilityConfig()


class UMBPEvictionConfig(_Section):
    policy: str = _bound("UMBP_EVICTION_POLICY")
    candidate_window: int = 16
    auto_promote_on_read: bool = _bound("eviction.auto_promote_on_read")


class UMBPCopyPipelineConfig(_Section):
    async_enabled: bool = True
    queue_depth: int = 4096
    worker_threads: int = 2
    batch_max_ops: int = 128


class UMBPMasterClientConfig(_Section):
    master_address: str = _bound("UMBP_MASTER_ADDRESS")
    node_id: str = _bound("UMBP_NODE_ID")
    node_address: str = _bound("UMBP_NODE_ADDRESS")
    auto_heartbeat: bool = True
    tags: list[str] = _bound("UMBP_NODE_TAGS")

    def __init__(self) -> None:
        self.tags = []


class UMBPIoEngineConfig(_Section):
    host: str = _bound("UMBP_IO_ENGINE_HOST")
    port: int = _bound("UMBP_IO_ENGINE_PORT")


class UMBPHbmConfig(_Section):
    device: int = _bound("distributed.hbm.device")
    capacity_bytes: int = _bound("distributed.hbm.capacity_bytes")


class UMBPDistributedConfig(_Section):
    master_config: UMBPMasterClientConfig
    io_engine: UMBPIoEngineConfig
    hbm: UMBPHbmConfig
    medium: UMBPMedium = _bound("UMBP_DISTRIBUTED_MEDIUM", UMBPMedium)
    backend_policy_path: str = _bound("UMBP_BACKEND_POLICY")
    peer_service_port: int = _bound("UMBP_PEER_SERVICE_PORT")
    cache_remote_fetches: bool = _bound("UMBP_CACHE_REMOTE_FETCHES")
    cache_remote_admission: CacheRemoteAdmission = _bound(
        "distributed.cache_remote_admission", CacheRemoteAdmission
    )
    workload_trace_path: str = _bound("UMBP_WORKLOAD_TRACE_PATH")
    workload_trace_client_id: int = _bound("UMBP_WORKLOAD_TRACE_CLIENT_ID")
    workload_trace_seed: int = _bound("UMBP_WORKLOAD_TRACE_SEED")
    dram_page_size: int = _bound("UMBP_DISTRIBUTED_DRAM_PAGE_SIZE")
    staging_buffer_size: int = _bound("UMBP_DISTRIBUTED_STAGING_BUFFER_SIZE")
    ssd_staging_buffer_size: int = _bound("UMBP_DISTRIBUTED_SSD_STAGING_BUFFER_SIZE")
    ssd_staging_buffer_slots: int = _bound("UMBP_DISTRIBUTED_SSD_STAGING_BUFFER_SLOTS")
    ssd_staging_use_hugepages: bool = _bound("UMBP_DISTRIBUTED_SSD_STAGING_USE_HUGEPAGES")
    ssd_staging_hugepage_size: int = _bound("UMBP_DISTRIBUTED_SSD_STAGING_HUGEPAGE_SIZE")
    ranged_scratch_size: int = _bound("UMBP_DISTRIBUTED_RANGED_SCRATCH_BYTES")
    ranged_scratch_use_hugepages: bool = False
    ranged_scratch_hugepage_size: int = 2 << 20
    admission_max_block_bytes: int = 16 << 20
    ranged_locality_prefetch: bool = True
    remote_single_flight: bool = True
    remote_single_flight_wait_ms: int = 0
    local_first: bool = True

    def __init__(self) -> None:
        self.master_config, self.io_engine = UMBPMasterClientConfig(), UMBPIoEngineConfig()
        self.hbm = UMBPHbmConfig()


class UMBPStandaloneProcessConfig(_Section):
    address: str = _bound("UMBP_STANDALONE_ADDRESS")
    auto_start: bool = _bound("UMBP_STANDALONE_AUTO_START")
    startup_timeout_ms: int = _bound("UMBP_STANDALONE_STARTUP_TIMEOUT_MS")
    worker_node_id: str = ""
    worker_node_address: str = ""
    tags: list[str]
    lookup_timeout_ms: int = 0

    def __init__(self) -> None:
        self.tags = []


class UMBPConfig(_Section):
    dram: UMBPDramConfig
    ssd: UMBPSsdConfig
    eviction: UMBPEvictionConfig
    copy_pipeline: UMBPCopyPipelineConfig
    role: UMBPRole = UMBPRole.Standalone
    follower_mode: bool = False
    force_ssd_copy_on_write: bool = False
    distributed: UMBPDistributedConfig | None = None
    standalone_process: UMBPStandaloneProcessConfig | None = None
    backend_policy_path: str = _bound("UMBP_BACKEND_POLICY")
    page_size: int = 0
    sim: object = None
    kv_indexer: object = None
    # The variables of `distributed` and `standalone_process`, for as long as neither is assigned.
    _deployment: dict[str, str]

    def __init__(self) -> None:
        self.dram, self.ssd = UMBPDramConfig(), UMBPSsdConfig()
        self.eviction, self.copy_pipeline = UMBPEvictionConfig(), UMBPCopyPipelineConfig()
        self._deployment = {}

    @staticmethod
    def from_environment() -> "UMBPConfig":
        config, settings = UMBPConfig(), read_environment()
        if "UMBP_SPDK_NVME_PCI" in settings:
            settings.setdefault("UMBP_SSD_BACKEND", "spdk")
        for section, name, field in config._fields():
            if text := settings.pop(field.variable.name, ""):
                setattr(section, name, field.parse(text))
        config._deployment = {name: settings[name] for name in settings.keys() & _HAVE_FIELDS}
        if "UMBP_ROLE" in settings:
            config.role = _ROLES[settings["UMBP_ROLE"]]
        elif rank := next(filter(None, map(os.environ.get, _RANK_VARIABLES)), None):
            config.role = _ROLES["leader" if rank.strip() == "0" else "follower"]
        return config


_HAVE_FIELDS = {
    field.variable.name
    for section in _Section.__subclasses__()
    for field in vars(section).values()
    # UMBP records whatever its config came from.
    if isinstance(field, _Bound) and "_TRACE_" not in field.variable.name
}


def _without_rank(folders: str, as_given: str | None) -> str:
    *others, last = folders.split(",")
    path = Path(last)
    while _RANK_FOLDER.fullmatch(path.name) and not (path.is_symlink() or os.path.ismount(path)):
        if as_given and path == Path(as_given.split(",")[-1]):
            break
        path = path.parent
    return ",".join([*others, str(path)]) if last else folders


def settings_of(config: UMBPConfig) -> dict[str, str]:
    """What a client's config and its environment come to."""
    if config.distributed and config.standalone_process:
        raise RuntimeError("a UMBPConfig takes distributed or standalone_process, not both")
    environment = read_environment()
    settings = {name: value for name, value in environment.items() if name not in _HAVE_FIELDS}
    settings |= config._deployment
    if not config.standalone_process and vars(config).keys() & {
        "distributed",
        "standalone_process",
    }:
        settings.pop("UMBP_STANDALONE_ADDRESS", None)
        settings.pop("UMBP_MASTER_ADDRESS", None)
    if len(config.dram.numa_nodes) == 1:  # Several get the default, which is all of them.
        settings["UMBP_DRAM_NUMA_NODE"] = str(config.dram.numa_nodes[0])
    for section, name, field in config._fields():
        if field.variable.effective and (text := _text(vars(section).get(name, ""))):
            settings[field.variable.name] = text
    if config.standalone_process and "UMBP_STANDALONE_ADDRESS" not in settings:
        raise RuntimeError("standalone_process needs an address")
    if config.eviction.policy.lower() not in TABLE["UMBP_EVICTION_POLICY"].choices.split():
        settings.pop("UMBP_EVICTION_POLICY", None)  # UMBP takes any other name for lru.
    folders = _without_rank(settings.pop("UMBP_SSD_DIR", ""), environment.get("UMBP_SSD_DIR"))
    if folders not in ("", str(private_folder())):
        settings["UMBP_SSD_DIR"] = folders
    if "UMBP_NODE_ID" in settings:
        settings["UMBP_NODE_ID"] = _RANK_OF_NODE.sub("", settings["UMBP_NODE_ID"])
    return settings
