#include "config/reader.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "config/rules.h"
#include "config/schema.h"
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

/// The keys that memory tiers, disk tiers and the fallback share.
void ReadCommonKeys(const Section& section, TierConfig& tier) {
  section.Read("enabled", tier.enabled);
  section.ReadBytes(kCapacityGb, tier.capacity_bytes);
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

  const Section timeouts = storage.Child("timeouts", kTimeouts);
  timeouts.Read(kCallS, config.timeouts.call_s);
  timeouts.Read(kPerGbS, config.timeouts.per_gb_s);
  timeouts.Read(kFlushS, config.timeouts.flush_s);

  const Section breaker =
      storage.Child("backpressure", kBackpressure).Child("circuit_breaker", kBreaker);
  breaker.Read(kErrorRate, config.circuit_breaker.error_rate);
  breaker.Read(kOpenS, config.circuit_breaker.open_s);
}

/// Refuses what would silently become a local folder named "$USER" or "s3:".
void CheckIsLiteralPath(const Value& value, std::string_view path) {
  const auto has = [path](std::string_view part) { return path.find(part) != path.npos; };
  if (path.starts_with('$') || has("/$") || has("${")) {
    throw value.Mismatch("written out in full, since variables are not expanded (\"~\" is)");
  }
  if (has("://")) throw value.Mismatch("a local directory, not a URL");
}

class Reader {
 public:
  Reader(fs::path folder, const Environment& environment)
      : folder_(std::move(folder)), environment_(environment) {}

  Config Read(const Node& root) {
    const Section top(Value(root, "the config", {.line = root.line}));
    top.CheckKeys(kTop, "the config's top level");
    const Section storage = top.Child("storage", kStorage);
    Remember(top);
    Remember(storage);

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
    CheckConfig(config);
    return config;
  }

  /// Where the text gives `key` or, failing that, the nearest thing that encloses it.
  [[nodiscard]] Place Locate(const std::string& key) const {
    for (size_t end = key.size(); end != std::string::npos && end > 0;
         end = key.find_last_of(".[", end - 1)) {
      if (const auto found = places_.find(key.substr(0, end)); found != places_.end()) {
        return end == key.size() ? found->second : Place{key, found->second.line};
      }
    }
    return {key};
  }

 private:
  void Remember(const Section& section) {
    for (const Value& entry : section.entries()) places_[entry.place().key] = entry.place();
  }

  void UseDefaultTiers(Config& config) const {
    config.tiers.push_back({.name = "dram", .capacity_bytes = environment_.DefaultMemoryBytes()});
    if (std::optional<TierConfig> disk = std::exchange(config.fallback_local, std::nullopt)) {
      disk->name = "disk";
      config.tiers.push_back(std::move(*disk));
    }
  }

  TierConfig ReadTier(const Value& item) {
    const Section section(item);
    places_[item.place().key] = item.place();
    Remember(section);

    TierConfig tier{.enabled = false};
    if (const auto name = section.Find("name")) tier.name = name->Text("a name such as \"disk\"");
    const std::string title = tier.name.empty() ? "a tier" : "tier " + Quote(tier.name);
    const std::optional<Value> type = section.Find("type");
    if (!type) {
      section.CheckKeys(kAnyTier, title);  // It may only be misspelled.
      throw Problem(item.place(), "{} needs a type: one of {}", title, Join(kTierTypes));
    }
    tier.type = ReadTierType(*type);
    const bool is_memory = tier.type == TierType::kMemory;
    section.CheckKeys(is_memory ? kMemoryTier : kDiskTier, title);

    if (const auto scope = section.Find("scope")) std::ignore = scope->Choice(kScopes);
    ReadCommonKeys(section, tier);
    if (is_memory) {
      ReadMemoryKeys(section, tier);
    } else {
      ReadDiskKeys(section, item.place().key, tier);
    }
    return tier;
  }

  std::optional<TierConfig> ReadFallback(const Section& section) {
    Remember(section);
    TierConfig tier{.name = "fallback_local",
                    .type = TierType::kFilesystem,
                    .capacity_bytes = kDefaultFallbackBytes};
    ReadCommonKeys(section, tier);
    ReadDiskKeys(section, "storage.fallback_local", tier);
    if (!tier.enabled) return std::nullopt;
    if (tier.paths.empty()) tier.paths = {environment_.DefaultCacheDirectory()};
    CheckFallback(tier);  // Now, while it still has the keys that the user wrote.
    return tier;
  }

  void ReadMemoryKeys(const Section& section, TierConfig& tier) const {
    if (!tier.capacity_bytes) tier.capacity_bytes = environment_.DefaultMemoryBytes();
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
    const bool is_list = value.node().kind == Node::Kind::kList;
    const std::vector<Value> items = is_list ? value.Items("") : std::vector{value};
    if (items.empty()) throw Problem(value.place(), "{} lists no directory", value.name());
    places_[fmt::format("{}.path", tier_key)] = value.place();
    std::vector<fs::path> paths;
    for (const Value& item : items) {
      places_[fmt::format("{}.path[{}]", tier_key, paths.size())] = item.place();
      paths.push_back(ReadPath(item));
    }
    return paths;
  }

  [[nodiscard]] fs::path ReadPath(const Value& value) const {
    // To YAML, a bare ~ is null.
    const std::string& text = value.Text("a directory, such as /mnt/kv or ~/kv");
    CheckPath(text, value.place());
    CheckIsLiteralPath(value, text);
    std::error_code error;
    const fs::path path =
        fs::absolute(folder_ / environment_.ExpandHome(text, value.place()), error);
    if (error) {
      throw Problem(value.place(), "cannot find the working directory, where {} starts: {}",
                    Quote(text), error.message());
    }
    return (path / "").lexically_normal().parent_path();  // With no trailing slash.
  }

  fs::path folder_;
  const Environment& environment_;
  /// By the key that rules.h would report.
  std::map<std::string, Place> places_;
};

}  // namespace

Config ReadConfig(std::string_view text, const fs::path& folder, const Environment& environment) {
  const std::shared_ptr<const Node> root = ParseYaml(text);
  Reader reader(folder, environment);
  try {
    return reader.Read(*root);
  } catch (const Problem& problem) {
    if (problem.place().line > 0) throw;
    throw Problem(reader.Locate(problem.place().key), "{}", problem.what());
  }
}

}  // namespace kvtier::config
