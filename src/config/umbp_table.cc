#include <array>

#include "config/umbp.h"

namespace kvtier::config {
namespace {

constexpr UmbpForm WholeFrom(int64_t min, uint64_t max = UINT32_MAX) {
  return {UmbpForm::Kind::kWhole, min, max};
}

constexpr UmbpForm OneOf(std::string_view choices, bool refuses = false) {
  return {.kind = UmbpForm::Kind::kChoice, .choices = choices, .refuses = refuses};
}

constexpr UmbpForm kAnyText{};
constexpr UmbpForm kOnOff{UmbpForm::Kind::kFlag};
constexpr UmbpForm kFraction{UmbpForm::Kind::kShare};
constexpr UmbpForm kAnyCount = WholeFrom(0);
constexpr UmbpForm kPositive = WholeFrom(1);
constexpr UmbpForm kAnyBytes = WholeFrom(0, INT64_MAX);
constexpr UmbpForm kSomeBytes = WholeFrom(1, INT64_MAX);
constexpr UmbpForm kPortNumber = WholeFrom(0, 65535);

// clang-format off
constexpr auto kOwnVariables = std::to_array<UmbpVariable>({
    {"KVTIER_NAMESPACE", kAnyText, "", "The [identity](migrating.md#identity) that lets blocks outlive their engines. `kvtier.open()` takes its own argument instead"},
    {"KVTIER_TOKEN_FILE", kAnyText, "", "`cluster.token_file`, for masters, nodes and their engines"},
    {"KVTIER_TLS", OneOf("off on mutual", true), "", "`off` for a trusted fabric. `mutual` makes callers show a certificate too. The files below imply `on`"},
    {"KVTIER_TLS_CA", kAnyText, "", "`cluster.tls.ca_file`"},
    {"KVTIER_TLS_CERT", kAnyText, "", "`cluster.tls.cert_file`"},
    {"KVTIER_TLS_KEY", kAnyText, "", "`cluster.tls.key_file`"},
    {"KVTIER_TLS_SERVER_NAME", kAnyText, "", "`cluster.tls.server_name`"},
    {"KVTIER_TELEMETRY", kAnyText, "", "`HOST:PORT` for metrics and the dashboard, or `off`. It overrides a metrics port"},
    {"KVTIER_TELEMETRY_TOKEN_FILE", kAnyText, "", "`telemetry.token_file`. With it, a metrics port is opened beyond loopback"},
    {"KVTIER_MIN_FREE_BYTES", kAnyBytes, "", "Free space to leave on each drive, in place of 10 GiB"},
});

constexpr auto kTierVariables = std::to_array<UmbpVariable>({
    {"UMBP_BACKEND_POLICY", kAnyText, "", "The path of a [backend policy](migrating.md#backend-policies), which then gives all the tiers"},
    {"UMBP_DISTRIBUTED_MEDIUM", OneOf("DRAM HBM SSD", true), "DRAM", "If it is set, the one tier. Otherwise memory is first, [with or without a disk](migrating.md#tiers)"},
    {"UMBP_EVICTION_POLICY", OneOf("lru prefix_aware_lru adaptive"), "lru", "`storage.eviction_policy`"},
    {"UMBP_DRAM_CAPACITY", kSomeBytes, "4294967296", "The memory tier's bytes, for all the ranks of a host together"},
    {"UMBP_DRAM_HIGH_WM", kFraction, "0.9", "Its `high_watermark`"},
    {"UMBP_DRAM_LOW_WM", kFraction, "0.7", "Its `low_watermark`"},
    {"UMBP_DRAM_USE_HUGEPAGES", kOnOff, "0", "Its `huge_pages`, if it is set. Otherwise they are used where the system has them"},
    {"UMBP_DRAM_NUMA_NODE", WholeFrom(-1, 1023), "-1", "Its `numa_node`. `-1` is all nodes"},
    {"UMBP_DRAM_PREFAULT", kOnOff, "1", "Its `prefault`"},
    {"UMBP_SSD_ENABLED", kOnOff, "1", "`0` leaves the disk tier out"},
    {"UMBP_SSD_DIR", kAnyText, "", "Its directories, one for each drive, with commas between them. The default is private, in the user's cache folder"},
    {"UMBP_SSD_CAPACITY", kSomeBytes, "34359738368", "Its bytes of payload, over all drives and ranks"},
    {"UMBP_SSD_HIGH_WM", kFraction, "0.9", "Its `high_watermark`"},
    {"UMBP_SSD_LOW_WM", kFraction, "0.7", "Its `low_watermark`"},
    {"UMBP_SSD_DIRECT_IO", kOnOff, "1", "Its `direct_io`. `1` also turns `page_cache` off"},
    {"UMBP_SSD_DURABILITY", OneOf("strict relaxed"), "strict", "`storage.durability`. The default, and any value beside a policy, holds only where puts go straight to a drive"},
    {"UMBP_SSD_TIER_IO_THREADS", WholeFrom(1, 256), "4", "`storage.copy_threads`, if it is set. Otherwise there is one a core, up to 8"},
});

constexpr auto kSpdkVariables = std::to_array<UmbpVariable>({
    {"UMBP_SSD_BACKEND", OneOf("file spdk spdk_proxy", true), "file", "Either of the last two makes the disk tier an SPDK one, which `kvtier serve` owns. So does `UMBP_SPDK_NVME_PCI`, if this is unset"},
    {"UMBP_SPDK_NVME_PCI", kAnyText, "", "`spdk.pci`, with commas between controllers"},
    {"UMBP_SPDK_NVME_CTRL", kAnyText, "NVMe0", "`spdk.controller`"},
    {"UMBP_SPDK_BDEV", kAnyText, "", "`spdk.bdevs`. With no controller, it is a RAM disk of `UMBP_SSD_CAPACITY`"},
    {"UMBP_SPDK_REACTOR_MASK", kAnyText, "0x1", "`spdk.reactor_mask`"},
    {"UMBP_SPDK_MEM_MB", kPositive, "256", "`spdk.memory_mb`"},
    {"UMBP_SPDK_RAID_STRIP_KB", kPositive, "128", "The tier's `stripe_kb`"},
    {"UMBP_SPDK_PROXY_AUTO_START", kOnOff, "1", "Whether a client starts that `kvtier serve`, or only attaches to one"},
    {"UMBP_SPDK_PROXY_IDLE_EXIT_TIMEOUT_MS", WholeFrom(0, 86'400'000), "30000", "`host.idle_exit_s` of one that it starts. `0` is a day"},
    {"UMBP_SPDK_PROXY_TIMEOUT_MS", kPositive, "30000", "How long a client waits for it"},
    {"UMBP_SPDK_PROXY_TENANT_ID", kAnyCount, "0", "Each id has keys of its own. This and the next four hold only where there is no master"},
    {"UMBP_SPDK_PROXY_TENANT_QUOTA_BYTES", kAnyBytes, "0", "Makes as many [tenants](sharing.md#tenants) as fit in the capacity. Each has that share of every tier, up to its low watermark, and ids take them in turn"},
    {"UMBP_SPDK_PROXY_DEFAULT_TENANT_QUOTA_BYTES", kAnyBytes, "0", "The same, if that is `0`"},
    {"UMBP_SPDK_PROXY_ALLOW_BORROW", kOnOff, "0", "Their `borrow`"},
    {"UMBP_SPDK_PROXY_RESERVED_SHARED_BYTES", kAnyBytes, "0", "Capacity that goes to no quota"},
});

constexpr auto kDeploymentVariables = std::to_array<UmbpVariable>({
    {"UMBP_ROLE", OneOf("standalone leader follower"), "", "Every role may write. Embedded leaders and followers [share their blocks](migrating.md#identity). Unset, it follows the local rank"},
    {"UMBP_STANDALONE_ADDRESS", kAnyText, "", "`host.socket`, as `unix://PATH`. Clients only attach there"},
    {"UMBP_STANDALONE_AUTO_START", kOnOff, "0", "`host.auto_start`"},
    {"UMBP_STANDALONE_STARTUP_TIMEOUT_MS", kPositive, "30000", "How long a client waits for that server"},
    {"UMBP_STANDALONE_METRICS_PORT", kPortNumber, "9092", "The port of `umbp_standalone_server`'s metrics and dashboard"},
    {"UMBP_MASTER_ADDRESS", kAnyText, "", "`cluster.master`, with commas between masters"},
    {"UMBP_NODE_ID", kAnyText, "", "`cluster.node_id`, less the rank that SGLang adds"},
    {"UMBP_NODE_ADDRESS", kAnyText, "", "`cluster.address`. With only loopback masters and no choice of TLS, the node stays on loopback"},
    {"UMBP_NODE_TAGS", kAnyText, "", "`cluster.tags`, as `NAME=VALUE` with commas between them"},
    {"UMBP_IO_ENGINE_HOST", kAnyText, "", "`cluster.listen`, if it is `0.0.0.0` or `::`. Any other host but loopback stands in for a missing `UMBP_NODE_ADDRESS`"},
    {"UMBP_PEER_SERVICE_PORT", kPortNumber, "0", "`cluster.port`, a node's only port. Of a list, the first counts"},
    {"UMBP_IO_ENGINE_PORT", kPortNumber, "0", "The same, if that is unset or `0`", "UMBP_IO_ENGINE_PORTS"},
    {"UMBP_CACHE_REMOTE_FETCHES", kOnOff, "1", "`cluster.cache_remote_fetches`", "UMBP_DISTRIBUTED_CACHE_REMOTE_FETCHES"},
    {"UMBP_MASTER_AUTO_START", kOnOff, "0", "A client or a standalone server starts `umbp_master`, if none answers"},
    {"UMBP_MASTER_BIN", kAnyText, "", "The program that it starts, in place of kvtier's"},
    {"UMBP_MASTER_LISTEN", kAnyText, "", "Where `umbp_master` listens, if it has no argument or is auto-started"},
});

constexpr auto kMasterVariables = std::to_array<UmbpVariable>({
    {"UMBP_HEARTBEAT_TTL_SEC", kPositive, "10", "`--silence`, or two heartbeats if that is longer"},
    {"UMBP_HEARTBEAT_INTERVAL_DIVISOR", kPositive, "2", "`--heartbeat` is the TTL divided by this, and at most half the expiry"},
    {"UMBP_MAX_MISSED_HEARTBEATS", kPositive, "3", "`--expiry` and `--engine-expiry` are the TTL times this"},
    {"UMBP_REAPER_INTERVAL_SEC", kPositive, "5", "`--reaper-interval`"},
    {"UMBP_HIT_INDEX_TTL_SEC", kPositive, "7200", "`--hit-ttl`"},
    {"UMBP_HIT_INDEX_GC_INTERVAL_SEC", kPositive, "60", "`--hit-sweep`"},
    {"UMBP_HIT_QUERY_MAX_BATCH", kPositive, "4096", "`--hit-batch-limit`, up to 65,536"},
    {"UMBP_ROUTE_PUT_SELECT_ALGO", OneOf("most_available random"), "most_available", "`--placement`"},
    {"UMBP_ROUTE_PUT_NODE_AFFINITY", OneOf("none same local"), "none", "`--affinity`. `local` is kvtier's own default, and keeps most puts off the network"},
    {"UMBP_MASTER_INDEX_SHARDS", kPositive, "32", "`--index-shards`, up to 4,096"},
    {"UMBP_GRPC_SHUTDOWN_DEADLINE_SEC", kPositive, "3", "`--shutdown`"},
    {"UMBP_METADATA_BACKEND", OneOf("inmemory redis", true), "inmemory", "Where the master keeps its state"},
    {"UMBP_REDIS_URI", kAnyText, "tcp://127.0.0.1:6379", "`--redis`"},
    {"UMBP_REDIS_SHARD_URIS", kAnyText, "", "Several, with commas between them"},
    {"UMBP_REDIS_NAMESPACE", kAnyText, "default", "`--redis-prefix`, after `kvtier-`"},
    {"UMBP_REDIS_PASSWORD", kAnyText, "", "Its password, which is kept off the command line"},
    {"UMBP_REDIS_SOCKET_TIMEOUT_MS", kPositive, "1000", "`--redis-timeout`", "UMBP_REDIS_CONNECT_TIMEOUT_MS"},
    {"UMBP_REDIS_CLUSTER", kOnOff, "0", "`1` is refused, since Redis Cluster is not supported"},
});

constexpr auto kLogVariables = std::to_array<UmbpVariable>({
    {"UMBP_LOG_LEVEL", WholeFrom(0, 2), "1", "`telemetry.log_level`: `0` is `info`, `1` is `warning` and `2` is `error`"},
    {"MORI_UMBP_LOG_LEVEL", OneOf("trace debug info warn warning error critical off"), "", "The same by name. It wins"},
    {"UMBP_SSD_TIMING", kOnOff, "0", "`telemetry.timing`"},
    {"UMBP_WORKLOAD_TRACE_PATH", kAnyText, "", "Where each `UMBPClient` [records its calls](planning.md#umbps-traces)"},
    {"UMBP_WORKLOAD_TRACE_CLIENT_ID", kAnyCount, "0", "The client id of its events"},
    {"UMBP_WORKLOAD_TRACE_SEED", WholeFrom(0, UINT64_MAX), "0", "The seed in its header"},
});

constexpr auto kConfigFields = std::to_array<UmbpVariable>({
    {"ssd.io.backend", OneOf("Posix IoUring"), "IoUring", "`Posix` is `io_engine: threads`"},
    {"ssd.io.queue_depth", kPositive, "4096", "`queue_depth`, up to 256, if it is set"},
    {"eviction.auto_promote_on_read", kOnOff, "1", "`storage.promote_on_read`"},
    {"distributed.hbm.device", WholeFrom(0, 1023), "0", "The GPU of the medium `HBM`"},
    {"distributed.hbm.capacity_bytes", kAnyBytes, "0", "Its bytes. `0` takes the memory tier's"},
    {"distributed.cache_remote_admission", OneOf("SIZE NEVER ALWAYS"), "SIZE", "`NEVER` turns `cache_remote_fetches` off. The others admit any size"},
});

constexpr std::string_view kNoLeases = "A reader pins its blocks until it is done or dead, so no lease can run out";
constexpr std::string_view kNoArenas = "Staging memory is sized by kvtier, and most transfers need none";
constexpr std::string_view kNoRetries = "A call has one deadline (`storage.timeouts`), within which it waits or tries another replica";
constexpr std::string_view kNoPollers = "A node has a thread for each connection, and the master sizes its own pool";
constexpr std::string_view kNoPages = "Blocks take extents of their own size, so there is no page size to match";
constexpr std::string_view kLocalEviction = "Each node evicts for itself, when it needs room";
constexpr std::string_view kHeartbeats = "Changes reach the master within milliseconds, and metrics with each heartbeat";
constexpr std::string_view kNoProxy = "`kvtier serve` owns the drives, and clients reach it at the pool's socket";
constexpr std::string_view kOwnThreads = "One set of threads copies (`UMBP_SSD_TIER_IO_THREADS`), and every drive has a queue of its own";
constexpr std::string_view kNoStandalone = "The standalone server is `kvtier serve`, which lends its memory to clients over one socket";
constexpr std::string_view kOwnRedis = "The master lays out its keys and connections itself, and fails its health check while Redis is down";

constexpr auto kReplacedVariables = std::to_array<UmbpVariable>({
    {"UMBP_SSD_VERIFY_CRC", kOnOff, "1", "Every read is verified, in the same pass that copies it"},
    {"UMBP_REMOTE_READ_VALIDATE", kAnyText, "", "Every read is verified, in the same pass that copies it"},
    {"UMBP_SSD_SINGLE_FLIGHT", kOnOff, "1", "Concurrent readers of a block always share one read"},
    {"UMBP_SSD_STARTUP_DISCARD", kOnOff, "", "What a restart keeps depends on `KVTIER_NAMESPACE`"},
    {"UMBP_SSD_SEGMENT_SIZE", kAnyBytes, "268435456", "Disk space is reclaimed block by block"},
    {"UMBP_DRAM_HUGEPAGE_SIZE", kAnyBytes, "2097152", "Huge pages are 2 MiB"},
    {"UMBP_DRAM_NT_COPY", kOnOff, "", "The copy chooses its own instructions"},
    {"UMBP_EMBEDDED_DRAM_PAGE_SIZE", kAnyBytes, "2097152", kNoPages},
    {"UMBP_DISTRIBUTED_DRAM_PAGE_SIZE", kAnyBytes, "0", kNoPages},
    {"UMBP_SSD_SHARD_IO_THREADS", kAnyCount, "0", kOwnThreads},
    {"UMBP_SPDK_IO_WORKERS", kAnyCount, "4", kOwnThreads},
    {"UMBP_DRAM_READ_THREADS", kAnyCount, "", kOwnThreads},
    {"UMBP_DRAM_WRITE_THREADS", kAnyCount, "", kOwnThreads},
    {"UMBP_LEASE_DURATION_SEC", kAnyCount, "2", kNoLeases},
    {"UMBP_DRAM_READ_LEASE_MS", kPositive, "500", kNoLeases},
    {"UMBP_SSD_READ_LEASE_MS", kPositive, "3000", kNoLeases},
    {"UMBP_RELEASE_LEASE_MAX_RETRIES", kPositive, "2", kNoLeases},
    {"UMBP_RELEASE_LEASE_TIMEOUT_MS", kPositive, "1000", kNoLeases},
    {"UMBP_RESOLVE_BUSY_TIMEOUT_MS", kAnyCount, "30000", kNoRetries},
    {"UMBP_SSD_GET_MAX_ATTEMPTS", kPositive, "1", kNoRetries},
    {"UMBP_SSD_GET_RETRY_BACKOFF_MS", kPositive, "2", kNoRetries},
    {"UMBP_SSD_PREPARE_TIMEOUT_MS", kAnyCount, "0", kNoRetries},
    {"UMBP_RPC_SHUTDOWN_TIMEOUT_MS", kAnyCount, "3000", kNoRetries},
    {"UMBP_DATA_PLANE_RPC_TIMEOUT_MS", kAnyCount, "", kNoRetries},
    {"UMBP_DISTRIBUTED_STAGING_BUFFER_SIZE", kAnyBytes, "67108864", kNoArenas},
    {"UMBP_DISTRIBUTED_SSD_STAGING_BUFFER_SIZE", kAnyBytes, "268435456", kNoArenas},
    {"UMBP_DISTRIBUTED_SSD_STAGING_BUFFER_SLOTS", kPositive, "16", kNoArenas},
    {"UMBP_DISTRIBUTED_SSD_STAGING_USE_HUGEPAGES", kOnOff, "0", kNoArenas},
    {"UMBP_DISTRIBUTED_SSD_STAGING_HUGEPAGE_SIZE", kAnyBytes, "2097152", kNoArenas},
    {"UMBP_SSD_EXTENT_STAGING", kAnyText, "", kNoArenas},
    {"UMBP_DISTRIBUTED_RANGED_SCRATCH_BYTES", kAnyBytes, "0", "Ranged calls always work, and move only the chunks that they touch"},
    {"UMBP_EVICTION_CHECK_INTERVAL_SEC", kAnyCount, "5", kLocalEviction},
    {"UMBP_EVICTKEY_DEADLINE_MS", kAnyCount, "1000", kLocalEviction},
    {"UMBP_EVICTION_MODE", kAnyText, "", kLocalEviction},
    {"UMBP_AUTO_FLUSH_EVENT_THRESHOLD", kAnyBytes, "128", kHeartbeats},
    {"UMBP_METRICS_REPORT_INTERVAL_MS", kAnyCount, "1000", kHeartbeats},
    {"UMBP_SUMMARY_INTERVAL_MS", kAnyCount, "", "`kvtier status --watch` prints a summary"},
    {"UMBP_PEER_MIN_POLLERS", kAnyCount, "8", kNoPollers},
    {"UMBP_PEER_MAX_POLLERS", kAnyCount, "64", kNoPollers},
    {"UMBP_MASTER_MIN_POLLERS", kAnyCount, "8", kNoPollers},
    {"UMBP_MASTER_MAX_POLLERS", kAnyCount, "64", kNoPollers},
    {"MORI_IO_SQ_BACKOFF_TIMEOUT_US", kAnyCount, "", "RDMA goes through UCX, which has variables of its own"},
    {"UMBP_REDIS_REQUIRED", kOnOff, "", kOwnRedis},
    {"UMBP_REDIS_BLOCK_SHARDS", kAnyCount, "", kOwnRedis},
    {"UMBP_REDIS_POOL_SIZE", kAnyCount, "", kOwnRedis},
    {"UMBP_STANDALONE_BIN", kAnyText, "", kNoStandalone},
    {"UMBP_STANDALONE_SHM_DIR", kAnyText, "", kNoStandalone},
    {"UMBP_STANDALONE_FD_HANDSHAKE_TIMEOUT_MS", kAnyCount, "", kNoStandalone},
    {"UMBP_STANDALONE_GRPC_SHUTDOWN_DEADLINE_SEC", kAnyCount, "", kNoStandalone},
    {"UMBP_SPDK_PROXY_BIN", kAnyText, "", kNoProxy},
    {"UMBP_SPDK_PROXY_SHM", kAnyText, "/umbp_spdk_proxy", kNoProxy},
    {"UMBP_SPDK_PROXY_MAX_CHANNELS", kAnyCount, "8", kNoProxy, "UMBP_SPDK_PROXY_MAX_RANKS"},
    {"UMBP_SPDK_PROXY_DATA_PER_CHANNEL_MB", kAnyCount, "32", kNoProxy, "UMBP_SPDK_PROXY_DATA_MB"},
    {"UMBP_SPDK_PROXY_HEARTBEAT_STALE_MS", kAnyCount, "5000", kNoProxy},
    {"UMBP_SPDK_PROXY_HEARTBEAT_INTERVAL_MS", kAnyCount, "500", kNoProxy},
    {"UMBP_SPDK_PROXY_REAP_INTERVAL_SEC", kAnyCount, "5", kNoProxy},
    {"UMBP_SPDK_PROXY_POLL_INTERVAL_MS", kAnyCount, "100", kNoProxy},
    {"UMBP_SPDK_PROXY_INIT_FAIL_SLEEP_SEC", kAnyCount, "2", kNoProxy},
    {"UMBP_SPDK_PROXY_BUSY_YIELD_MS", kAnyCount, "1", kNoProxy},
    {"UMBP_SPDK_PROXY_TENANT_GRACE_MS", kAnyCount, "30000", kNoProxy},
    {"UMBP_SPDK_PROXY_WRITE_BACK", kOnOff, "0", "The memory tier caches the drives, and writes behind unless `UMBP_SSD_DURABILITY` is `strict`"},
    {"UMBP_SPDK_RING_MB", kAnyCount, "", "The memory tier caches the drives, and `UMBP_DRAM_CAPACITY` is its size", "UMBP_SPDK_PROXY_CACHE_MB"},
});
// clang-format on

constexpr auto kUmbpTable = std::to_array<UmbpSection>({
    {"What kvtier adds", true, kOwnVariables},
    {"Tiers", true, kTierVariables},
    {"SPDK", true, kSpdkVariables},
    {"Servers and nodes", true, kDeploymentVariables},
    {"The master", true, kMasterVariables},
    {"Logs and traces", true, kLogVariables},
    {"Fields of UMBPConfig that have no variable", true, kConfigFields},
    {"Variables with no effect", false, kReplacedVariables},
});

}  // namespace

std::span<const UmbpSection> UmbpTable() { return kUmbpTable; }

}  // namespace kvtier::config
