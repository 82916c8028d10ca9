#include "config/reader.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/filesystem.h"
#include "config/cluster_section.h"
#include "config/host_reader.h"
#include "config/observation_sections.h"
#include "config/raw_section.h"
#include "config/rules.h"
#include "config/schema.h"
#include "config/shared_reader.h"
#include "config/source.h"
#include "config/value.h"
#include "config/yaml_tree.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kDefaultFallbackBytes = 50 * kGiB;
constexpr double kOffloadHighWatermark = 0.9;
constexpr double kOffloadLowWatermark = 0.7;

void ReadType(const Value& type, TierConfig& tier) {
  std::vector<std::string_view> names(kTierTypes.begin(), kTierTypes.end());
  for (const std::string_view name : kStandInTypes) names.push_back(name);
  const size_t index = type.Choice(names);
  const bool stands_in = index >= kTierTypes.size();
  tier.type = stands_in ? TierType::kMemory : static_cast<TierType>(index);
  if (stands_in) tier.stands_in_for = names[index];
}

Level LevelOf(TierType type) {
  constexpr std::array kLevels = {kMemoryTier, kDiskTier,  kDiskTier, kHbmTier,
                                  kNfsTier,    kOntapTier, kS3Tier};
  static_assert(kLevels.size() == kTierTypes.size());
  return kLevels.at(static_cast<size_t>(type));
}

void ReadName(const Section& section, TierConfig& tier) {
  if (const auto name = section.Find("name")) tier.name = name->Text("a name such as \"disk\"");
}

/// The keys that all tiers and the fallback share.
void ReadCommonKeys(const Section& section, TierConfig& tier) {
  section.Read("enabled", tier.enabled);
  const std::optional<Value> capacity = section.Find(kCapacityGb.key);
  if (IsPersistent(tier.type) && capacity && capacity->node().text == kUnlimited) {
    tier.capacity_bytes.reset();
  } else {
    section.ReadBytes(kCapacityGb, tier.capacity_bytes);
  }
  const bool offloads = tier.placement.offload_trigger == OffloadTrigger::kWatermark;
  if (offloads) tier.high_watermark = kOffloadHighWatermark;
  section.Read(kHighWatermark, tier.high_watermark);
  tier.low_watermark = std::min(tier.high_watermark, offloads ? kOffloadLowWatermark : 1.0);
  section.Read(kLowWatermark, tier.low_watermark);
  section.Read(kParallelism, tier.parallelism);
  section.Read("compression", tier.compression);
  section.Read(kMaxAgeS, tier.max_age_s);
}

/// Empty if `key` is absent.
std::string ReadTierOrGroup(const Section& section, std::string_view key) {
  const std::optional<Value> value = section.Find(key);
  if (!value) return {};
  const std::string& name = value->Text("a name");
  if (name.empty()) throw value->Mismatch("a name, or left out");
  return name;
}

PlacementConfig ReadPlacement(const Section& section) {
  PlacementConfig placement;
  section.Read("offload_trigger", kOffloadTriggers, placement.offload_trigger);
  if (const auto targets = section.Find("offload_to")) {
    for (const Value& item : targets->OneOrMore()) {
      placement.offload_to.push_back(item.Text("the name of a tier or group"));
    }
    if (placement.offload_to.empty()) {
      throw Problem(targets->place(),
                    "offload_to lists nothing; leave it out for all later tiers, or set "
                    "\"offload_trigger: never\" for none");
    }
  }
  section.Read("promote_trigger", kPromoteTriggers, placement.promote_trigger);
  section.Read(kPromoteHits, placement.promote_hits);
  if (const auto hits = section.Find(kPromoteHits.key);
      hits && placement.promote_trigger != PromoteTrigger::kOnHits) {
    throw Problem(hits->place(), "promote_hits needs \"promote_trigger: on_hits\"");
  }
  section.Read("promote_mode", kPromoteModes, placement.promote_mode);
  placement.group = ReadTierOrGroup(section, "group");
  section.Read(kWeight, placement.weight);
  if (const auto weight = section.Find(kWeight.key); weight && placement.group.empty()) {
    throw Problem(weight->place(), "weight needs a group, within which tiers are weighed");
  }
  return placement;
}

void ReadStoreKeys(const Section& storage, Config& config) {
  storage.Read("durability", kDurabilities, config.durability);
  storage.Read("eviction_policy", kEvictions, config.eviction_policy);
  storage.Read("promote_on_read", config.promote_on_read);
  storage.ReadBytes(kWriteBehindGb, config.write_behind_bytes);
  storage.Read(kCopyThreads, config.copy_threads);
  storage.Read(kRecoveryWaitS, config.recovery_wait_s);
  storage.Read("shared_lookup", config.shared_lookup);
  storage.Read(kSharedPollS, config.shared_poll_s);
  config.entry_tier = ReadTierOrGroup(storage, "entry_tier");
  storage.Read(kEvictGraceS, config.shared_evict_grace_s);

  const Section timeouts = storage.Child("timeouts", kTimeouts);
  timeouts.Read(kCallS, config.timeouts.call_s);
  timeouts.Read(kPerGbS, config.timeouts.per_gb_s);
  timeouts.Read(kFlushS, config.timeouts.flush_s);

  const Section breaker =
      storage.Child("backpressure", kBackpressure).Child("circuit_breaker", kBreaker);
  breaker.Read(kErrorRate, config.circuit_breaker.error_rate);
  breaker.Read(kOpenS, config.circuit_breaker.open_s);
}

class Reader {
 public:
  explicit Reader(Source& source) : source_(source) {}

  Config Read(const Node& root) {
    const Section top(Value(root, "the config", {.line = root.line}));
    top.CheckKeys(kTop, "the config's top level");
    const Section storage = top.Child("storage", kStorage);
    source_.Remember(top);
    source_.Remember(storage);

    Config config;
    const std::optional<Value> tiers = storage.Find("tiers");
    const bool lists_tiers = tiers && tiers->node().kind != Node::Kind::kNull;
    if (lists_tiers) {
      for (const Value& item : tiers->Items("a list, with \"- \" before each tier")) {
        config.tiers.push_back(ReadTier(item));
      }
    }
    config.fallback_local = ReadFallback(storage.Child("fallback_local", kFallback));
    if (!lists_tiers) UseDefaultTiers(config);
    ReadStoreKeys(storage, config);
    config.host = ReadHost(top.Child("host", kHost), config, source_);
    if (top.Find("cluster")) ReadCluster(top.Child("cluster", kCluster), config, source_);
    ReadObservation(top, config, source_);
    CheckConfig(config);
    return config;
  }

 private:
  void UseDefaultTiers(Config& config) const {
    config.tiers.push_back(
        {.name = "dram", .capacity_bytes = source_.environment().DefaultMemoryBytes()});
    if (std::optional<TierConfig> disk = std::exchange(config.fallback_local, std::nullopt)) {
      if (disk->name == kFallbackName) disk->name = "disk";
      config.tiers.push_back(std::move(*disk));
    }
  }

  TierConfig ReadTier(const Value& item) {
    const Section section(item);
    source_.Remember(item.place().key, item);
    source_.Remember(section);

    TierConfig tier{.enabled = false};
    ReadName(section, tier);
    const std::string title = tier.name.empty() ? "a tier" : "tier " + Quote(tier.name);
    const std::optional<Value> type = section.Find("type");
    if (!type) {
      section.CheckKeys(kAnyTier, title);  // It may only be misspelled.
      throw Problem(item.place(), "{} needs a type: one of {}", title, Join(kTierTypes));
    }
    ReadType(*type, tier);
    section.CheckKeys(LevelOf(tier.type), title);

    if (const auto scope = section.Find("scope")) std::ignore = scope->Choice(kScopes);
    tier.placement = ReadPlacement(section);
    ReadCommonKeys(section, tier);
    if (IsDisk(tier.type)) {
      ReadDiskKeys(section, item.place().key, tier);
      ReadRawKeys(section, source_, tier);
    } else if (IsShared(tier.type)) {
      ReadSharedKeys(section, source_, tier);
    } else if (tier.type == TierType::kHbm) {
      section.ReadList(kDevices, tier.devices);
    } else {
      ReadMemoryKeys(section, tier);
    }
    return tier;
  }

  std::optional<TierConfig> ReadFallback(const Section& section) {
    source_.Remember(section);
    TierConfig tier{.name = std::string(kFallbackName),
                    .type = TierType::kFilesystem,
                    .capacity_bytes = kDefaultFallbackBytes};
    ReadName(section, tier);
    if (const auto type = section.Find("type")) ReadType(*type, tier);
    ReadCommonKeys(section, tier);
    ReadDiskKeys(section, "storage.fallback_local", tier);
    if (!tier.enabled) return std::nullopt;
    if (tier.paths.empty()) tier.paths = {source_.environment().DefaultCacheDirectory()};
    CheckFallback(tier);  // Now, while it still has the keys that the user wrote.
    return tier;
  }

  void ReadMemoryKeys(const Section& section, TierConfig& tier) const {
    if (!tier.capacity_bytes) tier.capacity_bytes = source_.environment().DefaultMemoryBytes();
    section.Read("huge_pages", tier.huge_pages);
    section.Read("prefault", tier.prefault);
    section.Read(kNumaNode, tier.numa_node);
  }

  void ReadDiskKeys(const Section& section, std::string_view tier_key, TierConfig& tier) {
    section.ReadBytes(kMinFreeGb, tier.min_free_bytes);
    section.Read("direct_io", tier.direct_io);
    section.Read("page_cache", tier.page_cache);
    section.Read("io_engine", kIoEngines, tier.io_engine);
    section.Read(kQueueDepth, tier.queue_depth);
    section.Read(kStripeKb, tier.stripe_kb);
    section.Read(kWriteBudget, tier.write_budget_tb_per_day);

    tier.mount = ReadMount(section, source_);
    const std::optional<Value> path = section.Find("path");
    const std::optional<Value> paths = section.Find("paths");
    if (path && paths) throw Problem(paths->place(), "both path and paths are given; keep one");
    if (path || paths) tier.paths = ReadPaths(path ? *path : *paths, tier_key, tier.mount);
  }

  std::vector<fs::path> ReadPaths(const Value& value, std::string_view tier_key,
                                  const fs::path& mount) {
    const std::vector<Value> items = value.OneOrMore();
    if (items.empty()) throw Problem(value.place(), "{} lists no directory", value.name());
    source_.Remember(fmt::format("{}.path", tier_key), value);
    std::vector<fs::path> paths;
    for (const Value& item : items) {
      source_.Remember(fmt::format("{}.path[{}]", tier_key, paths.size()), item);
      constexpr std::string_view kExpected = "a directory, such as /mnt/kv or ~/kv";
      paths.push_back(mount.empty() ? source_.ReadPath(item, kExpected)
                                    : source_.ReadPath(item, kExpected, mount));
    }
    return paths;
  }

  Source& source_;
};

}  // namespace

std::string ReadConfigFile(const fs::path& file, std::string_view title) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (error) throw Problem({}, "cannot read {}: {}", title, error.message());
  if (!fs::is_regular_file(status)) {
    throw Problem({}, "{} is {}, but must be a regular file of YAML", title,
                  fs::is_directory(status) ? "a directory" : "a pipe, socket or device");
  }
  if (const uintmax_t size = fs::file_size(file, error); !error) CheckConfigSize(size);
  Result<std::string> text = ReadFile(file);
  if (!text) throw Problem({}, "{}", text.error().message);
  return std::move(*text);
}

Config ReadConfig(std::string_view text, const fs::path& folder, const Environment& environment) {
  const std::shared_ptr<const Node> root = ParseYaml(text);
  Source source(folder, environment);
  try {
    return Reader(source).Read(*root);
  } catch (const Problem& problem) {
    if (problem.place().line > 0) throw;
    throw Problem(source.Locate(problem.place().key), "{}", problem.what());
  }
}

}  // namespace kvtier::config
