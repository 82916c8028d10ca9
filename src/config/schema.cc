#include "config/schema.h"

#include <algorithm>

#include "config/problem.h"

namespace kvtier::config {
namespace {

struct KeyGroup {
  Level level;
  std::string_view home;  ///< Completes "it belongs ...".
  std::vector<std::string_view> keys;
};

std::vector<KeyGroup> Keys() {
  return {
      {kTop, "at the top level", {"storage", "host"}},
      {kStorage,
       "directly under storage",
       {"tiers", "fallback_local", "durability", "promote_on_read", "write_behind_gb",
        "copy_threads", "recovery_wait_s", "timeouts", "backpressure", "shared_lookup",
        "shared_evict_grace_s"}},
      {kAnyTier, "in an item of storage.tiers", {"scope"}},
      {kAnyMedium,
       "in an item of storage.tiers",
       {"name", "type", "enabled", "capacity_gb", "high_watermark", "low_watermark"}},
      {kMemoryTier, "in a memory tier", {"huge_pages", "prefault", "numa_node"}},
      {kHbmTier, "in an hbm tier", {"devices"}},
      {kAnyDisk,
       "in a filesystem or nvme tier",
       {"path", "paths", "min_free_gb", "direct_io", "page_cache", "io_engine", "queue_depth"}},
      {kTimeouts, "under storage.timeouts", {"call_s", "per_gb_s", "flush_s"}},
      {kBackpressure, "under storage.backpressure", {"circuit_breaker"}},
      {kBreaker, "under storage.backpressure.circuit_breaker", {"error_rate", "open_s"}},
      {kHost,
       "directly under host",
       {"socket", "attach_only", "auto_start", "executable", "idle_exit_s", "tenant", "token_file",
        "tenant_socket", "tenants"}},
      {kTenant, "in an item of host.tenants", {"name", "quota_gb", "borrow", "uids", "token_file"}},
  };
}

/// Keys of the wider schema. They are spelled right, so a suggestion would mislead.
std::vector<std::string_view> AbsentKeysOf(Level level) {
  if (level == kTop) return {"cluster", "telemetry"};
  if ((level & kAnyTier) == 0) return {};
  return {"mount",
          "protocol",
          "strict_protocol",
          "parallelism",
          "rest",
          "qos_policy",
          "prefer_nearest_flexcache",
          "bucket",
          "prefix",
          "region",
          "endpoint_url",
          "multipart_parallelism",
          "byte_range_reads"};
}

}  // namespace

std::vector<std::string_view> KeysOf(Level level) {
  std::vector<std::string_view> keys;
  for (const KeyGroup& group : Keys()) {
    if ((group.level & level) != 0) keys.insert(keys.end(), group.keys.begin(), group.keys.end());
  }
  return keys;
}

std::string ExplainRefusedKey(std::string_view key, Level level, std::string_view title) {
  if (std::ranges::count(AbsentKeysOf(level), key) > 0) {
    return fmt::format("this release does not have {}; remove it from {}", Quote(key), title);
  }
  for (const KeyGroup& group : Keys()) {
    if (std::ranges::count(group.keys, key) > 0) {
      return fmt::format("key {} does not apply to {}; it belongs {}", Quote(key), title,
                         group.home);
    }
  }
  return fmt::format("unknown key {} in {} ({})", Quote(key), title, Suggest(key, KeysOf(level)));
}

}  // namespace kvtier::config
