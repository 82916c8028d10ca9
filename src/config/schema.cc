#include "config/schema.h"

#include <algorithm>

#include "config/problem.h"

namespace kvtier::config {
namespace {

struct KeyGroup {
  uint32_t levels;
  std::string_view home;  ///< Completes "it belongs ...".
  std::vector<std::string_view> keys;
};

std::vector<KeyGroup> Keys() {
  return {
      {kTop, "at the top level", {"storage", "host", "cluster", "telemetry", "recording"}},
      {kStorage,
       "directly under storage",
       {"tiers", "fallback_local", "durability", "promote_on_read", "write_behind_gb",
        "copy_threads", "recovery_wait_s", "timeouts", "backpressure", "shared_lookup",
        "shared_evict_grace_s", "shared_poll_s", "entry_tier", "eviction_policy"}},
      {kAnyTier,
       "in an item of storage.tiers",
       {"scope", "offload_trigger", "offload_to", "promote_trigger", "promote_hits", "promote_mode",
        "group", "weight"}},
      {kAnyMedium,
       "in an item of storage.tiers",
       {"name", "type", "enabled", "capacity_gb", "high_watermark", "low_watermark"}},
      {kMemoryTier, "in a memory tier", {"huge_pages", "prefault", "numa_node"}},
      {kHbmTier, "in an hbm tier", {"devices"}},
      {kAnyDisk | kAnyMounted,
       "in a filesystem, nvme, nfs or ontap tier",
       {"path", "mount", "min_free_gb", "direct_io"}},
      {kAnyDisk,
       "in a filesystem or nvme tier",
       {"paths", "page_cache", "io_engine", "queue_depth", "write_budget_tb_per_day", "stripe_kb"}},
      {kDiskTier, "in a filesystem or nvme item of storage.tiers", {"raw", "state_dir", "spdk"}},
      {kAnyDisk | kAnyMounted | kS3Tier,
       "in a disk or shared tier",
       {"parallelism", "compression", "max_age_s"}},
      {kOntapTier,
       "in an ontap tier",
       {"protocol", "strict_protocol", "rest", "qos_policy", "prefer_nearest_flexcache"}},
      {kRest,
       "under an ontap tier's rest",
       {"host", "svm", "verify_tls", "ca_file", "credentials_env"}},
      {kS3Tier,
       "in an s3 tier",
       {"bucket", "prefix", "region", "endpoint_url", "multipart_parallelism", "byte_range_reads",
        "server_side_encryption", "sse_kms_key_id", "python"}},
      {kSpdk,
       "under an nvme tier's spdk",
       {"pci", "controller", "bdev", "json_config", "ram_disk_mb", "reactor_mask", "memory_mb",
        "huge_pages"}},
      {kTimeouts, "under storage.timeouts", {"call_s", "per_gb_s", "flush_s"}},
      {kBackpressure, "under storage.backpressure", {"circuit_breaker"}},
      {kBreaker, "under storage.backpressure.circuit_breaker", {"error_rate", "open_s"}},
      {kHost,
       "directly under host",
       {"socket", "attach_only", "auto_start", "executable", "idle_exit_s", "tenant", "token_file",
        "tenant_socket", "tenants"}},
      {kTenant, "in an item of host.tenants", {"name", "quota_gb", "borrow", "uids", "token_file"}},
      {kCluster,
       "directly under cluster",
       {"master", "node_id", "address", "listen", "port", "tags", "token_file", "tls", "rdma",
        "network_devices", "streams", "cache_remote_fetches", "storage_only", "replicas",
        "placement", "affinity"}},
      {kTls, "under cluster.tls", {"ca_file", "cert_file", "key_file", "mutual", "server_name"}},
      {kTelemetry, "directly under telemetry", {"listen", "token_file", "log_level", "timing"}},
      {kRecording, "directly under recording", {"path", "max_gb"}},
  };
}

}  // namespace

std::vector<std::string_view> KeysOf(Level level) {
  std::vector<std::string_view> keys;
  for (const KeyGroup& group : Keys()) {
    if ((group.levels & level) != 0) keys.insert(keys.end(), group.keys.begin(), group.keys.end());
  }
  return keys;
}

std::string ExplainRefusedKey(std::string_view key, Level level, std::string_view title) {
  for (const KeyGroup& group : Keys()) {
    if (std::ranges::count(group.keys, key) > 0) {
      return fmt::format("key {} does not apply to {}; it belongs {}", Quote(key), title,
                         group.home);
    }
  }
  return fmt::format("unknown key {} in {} ({})", Quote(key), title, Suggest(key, KeysOf(level)));
}

}  // namespace kvtier::config
