#include "config/rules.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxNameBytes = 64;
constexpr size_t kMaxPaths = 64;

/// The name of the tier that uses each directory.
using DirectoryOwners = std::map<fs::path, std::string>;

Place At(std::string_view section, std::string_view key) {
  return {fmt::format("{}.{}", section, key)};
}

void Check(std::string_view section, const NumberRule& rule, double value) {
  rule.Check(value, At(section, rule.key));
}

double InGibibytes(uint64_t bytes) { return static_cast<double>(bytes) / kGiB; }

bool IsPersistent(const TierConfig& tier) { return tier.type != TierType::kMemory; }

/// One spelling for all the names of a directory, as far as the filesystem can tell yet.
fs::path Identify(const fs::path& directory) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(directory, error), error);
  return (error ? directory.lexically_normal() : resolved) / "";
}

void CheckName(const std::string& name, const Place& place) {
  if (name.empty()) throw Problem(place, "a tier needs a name, such as \"dram\" or \"disk\"");
  // Names go into logs and statistics as they are.
  if (name.size() > kMaxNameBytes || Quote(name) != '"' + name + '"') {
    throw Problem(place,
                  "name is {}, but must be at most {} bytes of printable UTF-8, with no double "
                  "quote or backslash",
                  Quote(name), kMaxNameBytes);
  }
}

void CheckDirectories(const TierConfig& tier, std::string_view section, DirectoryOwners& owners) {
  if (tier.paths.empty()) {
    throw Problem(At(section, "path"), "tier {} needs a path: the directory for its blocks",
                  Quote(tier.name));
  }
  if (tier.paths.size() > kMaxPaths) {
    throw Problem(At(section, "path"), "tier {} has {} paths, but the limit is {}",
                  Quote(tier.name), tier.paths.size(), kMaxPaths);
  }
  for (size_t i = 0; i < tier.paths.size(); ++i) {
    const Place place = At(section, fmt::format("path[{}]", i));
    CheckPath(tier.paths[i].native(), place);
    if (!tier.enabled) continue;
    const auto [owner, added] = owners.emplace(Identify(tier.paths[i]), tier.name);
    if (!added) {
      throw Problem(place, "directory {} is named twice: tier {} already uses it",
                    Quote(tier.paths[i].native()), Quote(owner->second));
    }
  }
}

void CheckTier(const TierConfig& tier, std::string_view section, DirectoryOwners& owners) {
  CheckName(tier.name, At(section, "name"));
  if (tier.capacity_bytes) Check(section, kCapacityGb, InGibibytes(*tier.capacity_bytes));
  Check(section, kHighWatermark, tier.high_watermark);
  Check(section, kLowWatermark, tier.low_watermark);
  if (tier.low_watermark > tier.high_watermark) {
    throw Problem(At(section, kLowWatermark.key),
                  "low_watermark is {}, but must be at most high_watermark, which is {}",
                  tier.low_watermark, tier.high_watermark);
  }
  if (IsPersistent(tier)) {
    Check(section, kMinFreeGb, InGibibytes(tier.min_free_bytes));
    Check(section, kQueueDepth, tier.queue_depth);
    CheckDirectories(tier, section, owners);
    return;
  }
  if (!tier.capacity_bytes) {
    throw Problem(At(section, kCapacityGb.key), "memory tier {} needs a capacity",
                  Quote(tier.name));
  }
  if (!tier.paths.empty()) {
    throw Problem(At(section, "path"), "memory tier {} takes no path; is its type right?",
                  Quote(tier.name));
  }
  if (tier.numa_node) Check(section, kNumaNode, *tier.numa_node);
}

void CheckTiers(const Config& config) {
  std::set<std::string_view> names;
  if (config.fallback_local) {
    CheckFallback(*config.fallback_local);
    names.insert(config.fallback_local->name);
  }
  DirectoryOwners owners;
  for (size_t i = 0; i < config.tiers.size(); ++i) {
    const TierConfig& tier = config.tiers[i];
    const std::string section = fmt::format("storage.tiers[{}]", i);
    if (!names.insert(tier.name).second) {
      throw Problem(At(section, "name"), "duplicate tier name {}; give each tier its own",
                    Quote(tier.name));
    }
    CheckTier(tier, section, owners);
  }
}

/// Checks that the enabled tiers make a store that can do what the config asks.
void CheckStack(const Config& config) {
  if (std::ranges::none_of(config.tiers, &TierConfig::enabled)) {
    if (config.fallback_local && config.fallback_local->enabled) return;
    throw Problem(At("storage", "tiers"),
                  "no tier is enabled and fallback_local is off; set \"enabled: true\" on a tier");
  }
  const bool persists = std::ranges::any_of(
      config.tiers, [](const TierConfig& tier) { return tier.enabled && IsPersistent(tier); });
  if (config.durability == Durability::kStrict && !persists) {
    throw Problem(At("storage", "durability"),
                  "durability is \"strict\", but no persistent tier is enabled; enable a "
                  "filesystem or nvme tier, or use \"relaxed\"");
  }
}

}  // namespace

void NumberRule::Check(double value, const Place& place) const {
  const bool in_range = (allows_zero ? value >= 0 : value > 0) && value <= max;  // Not so for NaN.
  if (!in_range || (unit == Unit::kCount && value != std::floor(value))) {
    throw Problem(place, "{} is {}, but must be {}", key, value, Expected());
  }
}

std::string NumberRule::Expected() const {
  if (unit == Unit::kCount) {
    return fmt::format("a whole number from {} to {}", allows_zero ? 0 : 1, max);
  }
  const std::string_view noun = unit == Unit::kGibibytes ? "a number of GiB"
                                : unit == Unit::kSeconds ? "a number of seconds"
                                                         : "a fraction";
  return fmt::format("{} {} {}", noun, allows_zero ? "from 0 to" : "above 0 and at most", max);
}

void CheckPath(std::string_view path, const Place& place) {
  if (path.empty()) throw Problem(place, "the path is empty");
  if (path.find('\0') != std::string_view::npos) {
    throw Problem(place, "the path {} holds a NUL character", Quote(path));
  }
  if (path.size() >= PATH_MAX) {
    throw Problem(place, "the path {} is longer than {} bytes", Quote(path), PATH_MAX - 1);
  }
}

void CheckFallback(const TierConfig& fallback) {
  constexpr std::string_view kSection = "storage.fallback_local";
  if (!IsPersistent(fallback)) {
    throw Problem(At(kSection, "type"), "the fallback must be a filesystem or nvme tier");
  }
  // It may share a directory with a tier, since the two are never open together.
  DirectoryOwners owners;
  CheckTier(fallback, kSection, owners);
}

void CheckConfig(const Config& config) {
  CheckTiers(config);
  CheckStack(config);
  Check("storage", kWriteBehindGb, InGibibytes(config.write_behind_bytes));
  Check("storage", kCopyThreads, config.copy_threads);
  Check("storage", kRecoveryWaitS, config.recovery_wait_s);
  Check("storage.timeouts", kCallS, config.timeouts.call_s);
  Check("storage.timeouts", kPerGbS, config.timeouts.per_gb_s);
  Check("storage.timeouts", kFlushS, config.timeouts.flush_s);
  Check("storage.backpressure.circuit_breaker", kErrorRate, config.circuit_breaker.error_rate);
  Check("storage.backpressure.circuit_breaker", kOpenS, config.circuit_breaker.open_s);
}

}  // namespace kvtier::config
