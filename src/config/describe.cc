#include <algorithm>
#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "config/rules.h"
#include "config/schema.h"
#include "config/settings.h"
#include "config/source.h"

// Each struct is taken apart by a structured binding, so a new field does not compile until it is
// described here.

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;
using Kind = Setting::Kind;

template <typename T>
Setting Word(std::string_view key, const T& value) {
  return {std::string(key), Kind::kWord, fmt::format("{}", value)};
}

Setting Size(std::string_view key, uint64_t bytes) { return Word(key, InGibibytes(bytes)); }

Setting Text(std::string_view key, std::string text) {
  return {std::string(key), Kind::kText, std::move(text)};
}

Setting Group(std::string_view key, Kind kind, std::vector<Setting> children = {}) {
  return {std::string(key), kind, {}, std::move(children)};
}

template <typename Integer>
Setting Numbers(std::string_view key, const std::vector<Integer>& numbers) {
  Setting list = Group(key, Kind::kList);
  for (const Integer number : numbers) list.children.push_back(Word("", number));
  return list;
}

Setting SharedIf(bool shared, Setting setting) {
  setting.shared = shared;
  return setting;
}

Setting Unshared(Setting setting) { return SharedIf(false, std::move(setting)); }

/// Never shared, since containers mount one directory at different places.
Setting Path(std::string_view key, const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  Setting setting = Unshared(Text(key, error ? path : absolute));
  // Past a symbolic link, dropping ".." would name another place.
  if (Normalize(setting.text).native() != setting.text) setting.kind = Kind::kLiteral;
  return setting;
}

void AddPathIfSet(std::string_view key, const fs::path& path, std::vector<Setting>& keys) {
  if (!path.empty()) keys.push_back(Path(key, path));
}

void AddTextIfSet(std::string_view key, const std::string& text, std::vector<Setting>& keys) {
  if (!text.empty()) keys.push_back(Text(key, text));
}

void AddTextsIfAny(std::string_view key, const std::vector<std::string>& texts,
                   std::vector<Setting>& keys) {
  Setting list = Group(key, Kind::kList);
  for (const std::string& text : texts) list.children.push_back(Text("", text));
  if (!texts.empty()) keys.push_back(std::move(list));
}

Setting Program(std::string_view key, const fs::path& program) {
  return program.has_parent_path() ? Path(key, program) : Unshared(Text(key, program));
}

template <typename Enum>
Setting Choice(std::string_view key, std::span<const std::string_view> names, Enum value) {
  return Word(key, names[static_cast<size_t>(value)]);
}

void AddPlacementKeys(const PlacementConfig& placement, std::vector<Setting>& keys) {
  const auto& [offload_trigger, offload_to, promote_trigger, promote_hits, promote_mode, group,
               weight] = placement;
  keys.insert(keys.end(), {Choice("offload_trigger", kOffloadTriggers, offload_trigger),
                           Choice("promote_trigger", kPromoteTriggers, promote_trigger),
                           Choice("promote_mode", kPromoteModes, promote_mode)});
  AddTextsIfAny("offload_to", offload_to, keys);
  if (promote_trigger == PromoteTrigger::kOnHits)
    keys.push_back(Word(kPromoteHits.key, promote_hits));
  if (!group.empty()) keys.insert(keys.end(), {Text("group", group), Word(kWeight.key, weight)});
}

Setting DescribeRest(const OntapRestConfig& rest) {
  const auto& [host, svm, verify_tls, ca_file, credentials_env, never_written] = rest;
  std::vector<Setting> keys = {Text("host", host), Word("verify_tls", verify_tls)};
  AddTextIfSet("svm", svm, keys);
  AddPathIfSet("ca_file", ca_file, keys);
  if (!credentials_env.empty()) keys.push_back(Unshared(Text("credentials_env", credentials_env)));
  return Group("rest", Kind::kSection, std::move(keys));
}

void AddOntapKeys(const OntapConfig& ontap, std::vector<Setting>& keys) {
  const auto& [protocol, strict_protocol, rest, qos_policy, prefer_nearest_flexcache] = ontap;
  keys.insert(keys.end(),
              {Choice("protocol", kProtocols, protocol), Word("strict_protocol", strict_protocol),
               Word("prefer_nearest_flexcache", prefer_nearest_flexcache)});
  AddTextIfSet("qos_policy", qos_policy, keys);
  if (rest) keys.push_back(DescribeRest(*rest));
}

void AddS3Keys(const S3Config& s3, std::vector<Setting>& keys) {
  const auto& [bucket, prefix, region, endpoint_url, multipart_parallelism, byte_range_reads,
               server_side_encryption, sse_kms_key_id, python] = s3;
  keys.insert(keys.end(), {Text("bucket", bucket), Text("prefix", prefix),
                           Word(kMultipartParallelism.key, multipart_parallelism),
                           Word("byte_range_reads", byte_range_reads), Program("python", python)});
  AddTextIfSet("region", region, keys);
  AddTextIfSet("endpoint_url", endpoint_url, keys);
  AddTextIfSet("server_side_encryption", server_side_encryption, keys);
  AddTextIfSet("sse_kms_key_id", sse_kms_key_id, keys);
}

Setting DescribeSpdk(const SpdkConfig& spdk) {
  const auto& [pci, controller, bdevs, json_config, ram_disk_mb, reactor_mask, memory_mb,
               huge_pages] = spdk;
  std::vector<Setting> keys = {Text("controller", controller), Word(kRamDiskMb.key, ram_disk_mb),
                               Text("reactor_mask", reactor_mask), Word(kMemoryMb.key, memory_mb),
                               Word("huge_pages", huge_pages)};
  AddTextsIfAny("pci", pci, keys);
  AddTextsIfAny("bdev", bdevs, keys);
  AddPathIfSet("json_config", json_config, keys);
  return Group("spdk", Kind::kSection, std::move(keys));
}

std::vector<Setting> TierKeys(const TierConfig& tier, bool is_fallback) {
  const auto& [name, type, enabled, capacity_bytes, high_watermark, low_watermark, placement,
               huge_pages, prefault, numa_node, stands_in_for, devices, paths, min_free_bytes,
               direct_io, page_cache, io_engine, queue_depth, write_budget, stripe_kb, raw,
               state_dir, spdk, parallelism, compression, max_age_s, mount, ontap, s3] = tier;
  std::vector<Setting> keys = {
      Unshared(Text("name", name)),
      Word("type", stands_in_for.empty() ? TierTypeName(type) : stands_in_for),
      Unshared(Word("enabled", enabled)),
      capacity_bytes ? Size(kCapacityGb.key, *capacity_bytes) : Word(kCapacityGb.key, kUnlimited),
      Word(kHighWatermark.key, high_watermark),
      Word(kLowWatermark.key, low_watermark)};
  if (!is_fallback) AddPlacementKeys(placement, keys);
  if (IsPersistent(type)) {
    keys.push_back(Word("compression", compression));
    if (parallelism) keys.push_back(Word(kParallelism.key, *parallelism));
    if (max_age_s) keys.push_back(Word(kMaxAgeS.key, *max_age_s));
  }
  if (IsPersistent(type) && type != TierType::kS3) AddPathIfSet("mount", mount, keys);
  if (IsDisk(type)) {
    Setting directories = Unshared(Group("paths", Kind::kList));
    for (const fs::path& path : paths) directories.children.push_back(Path("", path));
    keys.insert(keys.end(),
                {spdk ? DescribeSpdk(*spdk) : directories, Size(kMinFreeGb.key, min_free_bytes),
                 Word("direct_io", direct_io), Word("page_cache", page_cache),
                 Choice("io_engine", kIoEngines, io_engine), Word(kQueueDepth.key, queue_depth)});
    if (write_budget) keys.push_back(Word(kWriteBudget.key, *write_budget));
    keys.push_back(SharedIf(stripe_kb != TierConfig().stripe_kb, Word(kStripeKb.key, stripe_kb)));
    if (!is_fallback) keys.push_back(SharedIf(raw, Word("raw", raw)));
    AddPathIfSet("state_dir", state_dir, keys);
  } else if (type == TierType::kS3) {
    AddS3Keys(s3, keys);
  } else if (IsShared(type)) {
    if (!paths.empty()) keys.push_back(Path("path", paths.front()));
    keys.push_back(Size(kMinFreeGb.key, min_free_bytes));
    if (type == TierType::kOntap) AddOntapKeys(ontap, keys);
  } else if (type == TierType::kHbm) {
    keys.push_back(Numbers(kDevices.key, devices));
  } else {
    keys.insert(keys.end(), {Word("huge_pages", huge_pages), Word("prefault", prefault)});
    if (numa_node) keys.push_back(Word(kNumaNode.key, *numa_node));
  }
  return keys;
}

Setting DescribeTiers(const std::vector<TierConfig>& tiers) {
  Setting list = Group("tiers", Kind::kList);
  for (const TierConfig& tier : tiers) {
    list.children.push_back(
        SharedIf(tier.enabled, Group(tier.name, Kind::kSection, TierKeys(tier, false))));
  }
  return list;
}

Setting DescribeFallback(const std::optional<TierConfig>& fallback) {
  const bool enabled = fallback && fallback->enabled;
  std::vector<Setting> keys =
      enabled ? TierKeys(*fallback, true) : std::vector{Word("enabled", false)};
  // No list of names shows whether this one is on.
  std::ranges::find(keys, "enabled", &Setting::key)->shared = true;
  return Group("fallback_local", Kind::kSection, std::move(keys));
}

Setting DescribeTimeouts(const Timeouts& timeouts) {
  const auto& [call_s, per_gb_s, flush_s] = timeouts;
  return Group("timeouts", Kind::kSection,
               {Word(kCallS.key, call_s), Word(kPerGbS.key, per_gb_s), Word(kFlushS.key, flush_s)});
}

Setting DescribeBreaker(const BreakerConfig& breaker) {
  const auto& [error_rate, open_s] = breaker;
  return Group("circuit_breaker", Kind::kSection,
               {Word(kErrorRate.key, error_rate), Word(kOpenS.key, open_s)});
}

Setting DescribeTenant(const TenantConfig& tenant, const std::vector<const TierConfig*>& in_use) {
  const auto& [name, quota_bytes, borrow, uids, token_file] = tenant;
  Setting quotas = Group(kQuotaGb.key, Kind::kTable);
  for (const auto& [tier, bytes] : quota_bytes) {
    const bool applies = std::ranges::count(in_use, tier, &TierConfig::name) > 0;
    quotas.children.push_back(SharedIf(applies, Size(tier, bytes)));
  }
  std::vector<Setting> keys = {Unshared(Text("name", name)), quotas, Word("borrow", borrow),
                               Numbers(kUids.key, uids)};
  AddPathIfSet("token_file", token_file, keys);
  return Group(name, Kind::kSection, std::move(keys));
}

Setting DescribeHost(const HostConfig& host, const std::vector<const TierConfig*>& in_use) {
  const auto& [socket, attach_only, auto_start, executable, idle_exit_s, tenant, token_file,
               tenants, tenant_socket] = host;
  std::vector<Setting> keys = {Word("attach_only", attach_only), Word("auto_start", auto_start),
                               Program("executable", executable)};
  AddPathIfSet("socket", socket, keys);
  if (idle_exit_s) keys.push_back(Word(kIdleExitS.key, *idle_exit_s));
  AddTextIfSet("tenant", tenant, keys);
  AddPathIfSet("token_file", token_file, keys);
  AddPathIfSet("tenant_socket", tenant_socket, keys);
  for (Setting& key : keys) key.shared = false;

  Setting list = Group("tenants", Kind::kList);
  for (const TenantConfig& each : tenants) list.children.push_back(DescribeTenant(each, in_use));
  keys.push_back(std::move(list));
  return Group("host", Kind::kSection, std::move(keys));
}

Setting DescribeTls(const TlsConfig& tls) {
  const auto& [ca_file, cert_file, key_file, mutual, server_name] = tls;
  std::vector<Setting> keys = {Path("ca_file", ca_file), Path("cert_file", cert_file),
                               Path("key_file", key_file), Word("mutual", mutual)};
  AddTextIfSet("server_name", server_name, keys);
  return Group("tls", Kind::kSection, std::move(keys));
}

Setting DescribeCluster(const ClusterConfig& cluster) {
  const auto& [masters, node_id, address, listen, port, tags, token_file, tls, trusted_fabric, rdma,
               network_devices, streams, cache_remote_fetches, storage_only, replicas, placement,
               affinity] = cluster;
  std::vector<Setting> keys;
  AddTextsIfAny("master", masters, keys);
  AddTextIfSet("node_id", node_id, keys);
  AddTextIfSet("address", address, keys);
  AddTextIfSet("listen", listen, keys);
  keys.insert(keys.end(), {Word(kPort.key, port), Path("token_file", token_file),
                           Choice("rdma", kRdmaUses, rdma), Word(kStreams.key, streams),
                           Word("cache_remote_fetches", cache_remote_fetches),
                           Word("storage_only", storage_only), Word(kReplicas.key, replicas)});
  Setting table = Group("tags", Kind::kTable);
  for (const auto& [name, value] : tags) table.children.push_back(Text(name, value));
  if (!tags.empty()) keys.push_back(std::move(table));
  if (tls) keys.push_back(DescribeTls(*tls));
  if (trusted_fabric) keys.push_back(Word("tls", false));
  AddTextsIfAny("network_devices", network_devices, keys);
  if (placement) keys.push_back(Choice("placement", kPutPlacements, *placement));
  if (affinity) keys.push_back(Choice("affinity", kPutAffinities, *affinity));
  return Group("cluster", Kind::kSection, std::move(keys));
}

Setting DescribeTelemetry(const TelemetryConfig& telemetry) {
  const auto& [listen, token_file, log_level, timing] = telemetry;
  std::vector<Setting> keys = {Word("timing", timing)};
  if (listen) keys.push_back(Text("listen", listen->empty() ? "off" : *listen));
  AddPathIfSet("token_file", token_file, keys);
  if (log_level) keys.push_back(Choice("log_level", kLogLevels, *log_level));
  return Unshared(Group("telemetry", Kind::kSection, std::move(keys)));
}

Setting DescribeRecording(const RecordingConfig& recording) {
  const auto& [path, max_bytes] = recording;
  std::vector<Setting> keys = {Size(kMaxGb.key, max_bytes)};
  AddPathIfSet("path", path, keys);
  return Unshared(Group("recording", Kind::kSection, std::move(keys)));
}

}  // namespace

Setting Describe(const Config& config) {
  const auto& [tiers, fallback_local, entry_tier, durability, eviction_policy, promote_on_read,
               write_behind_bytes, copy_threads, recovery_wait_s, timeouts, circuit_breaker,
               shared_lookup, shared_poll_s, shared_evict_grace_s, host, cluster, telemetry,
               recording] = config;
  Setting storage = Group(
      "storage", Kind::kSection,
      {DescribeTiers(tiers), SharedIf(UsesPersistentTier(config), DescribeFallback(fallback_local)),
       Choice("durability", kDurabilities, durability),
       Choice("eviction_policy", kEvictions, eviction_policy),
       Word("promote_on_read", promote_on_read), Size(kWriteBehindGb.key, write_behind_bytes),
       Unshared(Word(kCopyThreads.key, copy_threads)),
       Unshared(Word(kRecoveryWaitS.key, recovery_wait_s)), Unshared(DescribeTimeouts(timeouts)),
       Group("backpressure", Kind::kSection, {DescribeBreaker(circuit_breaker)}),
       Word("shared_lookup", shared_lookup), Word(kSharedPollS.key, shared_poll_s),
       Word(kEvictGraceS.key, shared_evict_grace_s)});
  AddTextIfSet("entry_tier", entry_tier, storage.children);
  Setting all = Group("", Kind::kSection, {storage, DescribeHost(host, TiersInUse(config))});
  if (cluster) all.children.push_back(DescribeCluster(*cluster));
  all.children.insert(all.children.end(),
                      {DescribeTelemetry(telemetry), DescribeRecording(recording)});
  return all;
}

}  // namespace kvtier::config
