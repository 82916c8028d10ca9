#include "config/reader.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "config/host_reader.h"
#include "config/rules.h"
#include "config/schema.h"
#include "config/source.h"
#include "config/value.h"
#include "config/yaml_tree.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kDefaultFallbackBytes = 50 * kGiB;

TierType ReadTierType(const Value& type) {
  if (std::ranges::count(kAbsentTierTypes, type.node().text) > 0) {
    throw Problem(type.place(), "this release does not have the tier type {}; it has {}",
                  Quote(type.node().text), Join(kTierTypes));
  }
  return static_cast<TierType>(type.Choice(kTierTypes));
}

Level LevelOf(TierType type) {
  if (IsDisk(type)) return kDiskTier;
  return type == TierType::kHbm ? kHbmTier : kMemoryTier;
}

void ReadName(const Section& section, TierConfig& tier) {
  if (const auto name = section.Find("name")) tier.name = name->Text("a name such as \"disk\"");
}

/// The keys that all tiers and the fallback share.
void ReadCommonKeys(const Section& section, TierConfig& tier) {
  section.Read("enabled", tier.enabled);
  const std::optional<Value> capacity = section.Find(kCapacityGb.key);
  if (IsDisk(tier.type) && capacity && capacity->node().text == kUnlimited) {
    tier.capacity_bytes.reset();
  } else {
    section.ReadBytes(kCapacityGb, tier.capacity_bytes);
  }
  section.Read(kHighWatermark, tier.high_watermark);
  tier.low_watermark = tier.high_watermark;
  section.Read(kLowWatermark, tier.low_watermark);
}

void ReadStoreKeys(const Section& storage, Config& config) {
  storage.Read("durability", kDurabilities, config.durability);
  storage.Read("promote_on_read", config.promote_on_read);
  storage.ReadBytes(kWriteBehindGb, config.write_behind_bytes);
  storage.Read(kCopyThreads, config.copy_threads);
  storage.Read(kRecoveryWaitS, config.recovery_wait_s);
  storage.Read("shared_lookup", config.shared_lookup);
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
    tier.type = ReadTierType(*type);
    section.CheckKeys(LevelOf(tier.type), title);

    if (const auto scope = section.Find("scope")) std::ignore = scope->Choice(kScopes);
    ReadCommonKeys(section, tier);
    if (IsDisk(tier.type)) {
      ReadDiskKeys(section, item.place().key, tier);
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
    if (const auto type = section.Find("type")) tier.type = ReadTierType(*type);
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
    if (const auto node = section.Find(kNumaNode.key)) {
      tier.numa_node = static_cast<int>(node->Number(kNumaNode));
    }
  }

  void ReadDiskKeys(const Section& section, std::string_view tier_key, TierConfig& tier) {
    section.ReadBytes(kMinFreeGb, tier.min_free_bytes);
    section.Read("direct_io", tier.direct_io);
    section.Read("page_cache", tier.page_cache);
    section.Read("io_engine", kIoEngines, tier.io_engine);
    section.Read(kQueueDepth, tier.queue_depth);

    const std::optional<Value> path = section.Find("path");
    const std::optional<Value> paths = section.Find("paths");
    if (path && paths) throw Problem(paths->place(), "both path and paths are given; keep one");
    if (path || paths) tier.paths = ReadPaths(path ? *path : *paths, tier_key);
  }

  std::vector<fs::path> ReadPaths(const Value& value, std::string_view tier_key) {
    const std::vector<Value> items = value.OneOrMore();
    if (items.empty()) throw Problem(value.place(), "{} lists no directory", value.name());
    source_.Remember(fmt::format("{}.path", tier_key), value);
    std::vector<fs::path> paths;
    for (const Value& item : items) {
      source_.Remember(fmt::format("{}.path[{}]", tier_key, paths.size()), item);
      paths.push_back(source_.ReadPath(item, "a directory, such as /mnt/kv or ~/kv"));
    }
    return paths;
  }

  Source& source_;
};

}  // namespace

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
