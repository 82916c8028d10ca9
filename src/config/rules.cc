#include "config/rules.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <filesystem>
#include <limits>
#include <map>
#include <set>
#include <string>

#include "base/filesystem.h"
#include "config/raw_section.h"
#include "config/schema.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxNameBytes = 64;
constexpr size_t kMaxDevices = 64;  // Drives or GPUs, in one tier.
constexpr size_t kMaxTiers = 64;

void Check(std::string_view section, const NumberRule& rule, double value) {
  rule.Check(value, At(section, rule.key));
}

void CheckDirectories(const TierConfig& tier, std::string_view section) {
  if (tier.paths.empty()) {
    throw Problem(At(section, "path"), "tier {} needs a path: the directory for its blocks",
                  Quote(tier.name));
  }
  if (const size_t limit = IsDisk(tier.type) ? kMaxDevices : 1; tier.paths.size() > limit) {
    throw Problem(At(section, "path"), "tier {} has {} paths, but the limit is {}",
                  Quote(tier.name), tier.paths.size(), limit);
  }
  for (size_t i = 0; i < tier.paths.size(); ++i) {
    CheckPath(tier.paths[i].native(), At(section, fmt::format("path[{}]", i)));
  }
}

struct Directory {
  const TierConfig* tier;
  const fs::path* path;
  Place place;
};

void AddDirectories(const TierConfig& tier, std::string_view section, std::vector<Directory>& all) {
  if (!tier.enabled) return;
  for (size_t i = 0; i < tier.paths.size(); ++i) {
    all.push_back({&tier, &tier.paths[i], At(section, fmt::format("path[{}]", i))});
  }
}

void CheckDirectoriesDiffer(const std::vector<Directory>& all) {
  const auto on_disk = [](const Directory& directory) { return IsDisk(directory.tier->type); };
  // A network mount may hang, so only drives are looked at, and only to tell them apart.
  const bool several_drives = std::ranges::count_if(all, on_disk) > 1;
  std::map<fs::path, const Directory*> users;
  for (const Directory& directory : all) {
    std::vector names = {Spelling(*directory.path)};
    if (several_drives && on_disk(directory)) names.push_back(Identify(*directory.path));
    for (const fs::path& name : names) {
      const Directory* user = users.emplace(name, &directory).first->second;
      if (user == &directory) continue;
      throw Problem(directory.place, "directory {} is named twice: tier {} already uses it",
                    Quote(directory.path->native()), Quote(user->tier->name));
    }
  }
}

void CheckPersistentTier(const TierConfig& tier, std::string_view section) {
  if (tier.parallelism) Check(section, kParallelism, *tier.parallelism);
  if (tier.max_age_s) Check(section, kMaxAgeS, *tier.max_age_s);
  if (IsDisk(tier.type)) Check(section, kQueueDepth, tier.queue_depth);
  if (IsDisk(tier.type)) Check(section, kStripeKb, tier.stripe_kb);
  if (tier.write_budget_tb_per_day) Check(section, kWriteBudget, *tier.write_budget_tb_per_day);
  if (IsDisk(tier.type)) CheckMount(tier, section);
  if (IsShared(tier.type)) CheckSharedTier(tier, section);
  if (tier.type == TierType::kS3) return;
  Check(section, kMinFreeGb, InGibibytes(tier.min_free_bytes));
  if (!tier.spdk) CheckDirectories(tier, section);
}

void CheckDevices(const TierConfig& tier, std::string_view section) {
  if (tier.devices.empty() || tier.devices.size() > kMaxDevices) {
    throw Problem(At(section, kDevices.key), "tier {} lists {} devices, but must have from 1 to {}",
                  Quote(tier.name), tier.devices.size(), kMaxDevices);
  }
  std::set<int> seen;
  for (const int device : tier.devices) {
    Check(section, kDevices, device);
    if (!seen.insert(device).second) {
      throw Problem(At(section, kDevices.key), "device {} is named twice in tier {}", device,
                    Quote(tier.name));
    }
  }
}

void CheckTier(const TierConfig& tier, std::string_view section) {
  CheckName(tier.name, "tier", At(section, "name"));
  if (tier.capacity_bytes) Check(section, kCapacityGb, InGibibytes(*tier.capacity_bytes));
  Check(section, kHighWatermark, tier.high_watermark);
  Check(section, kLowWatermark, tier.low_watermark);
  if (tier.low_watermark > tier.high_watermark) {
    throw Problem(At(section, kLowWatermark.key),
                  "low_watermark is {}, but must be at most high_watermark, which is {}",
                  tier.low_watermark, tier.high_watermark);
  }
  if (!tier.stands_in_for.empty() && (tier.type != TierType::kMemory ||
                                      std::ranges::count(kStandInTypes, tier.stands_in_for) == 0)) {
    throw Problem(At(section, "type"),
                  "tier {} cannot stand in for {}: only a memory tier can, and only for {}",
                  Quote(tier.name), Quote(tier.stands_in_for), Join(kStandInTypes));
  }
  if (!tier.paths.empty() && (!IsPersistent(tier.type) || tier.type == TierType::kS3)) {
    throw Problem(At(section, "path"), "{} tier {} takes no path; is its type right?",
                  TierTypeName(tier.type), Quote(tier.name));
  }
  CheckRawKeys(tier, section);
  if (IsPersistent(tier.type)) {
    CheckPersistentTier(tier, section);
    return;
  }
  if (!tier.capacity_bytes) {
    throw Problem(At(section, kCapacityGb.key), "{} tier {} needs a capacity_gb",
                  TierTypeName(tier.type), Quote(tier.name));
  }
  if (tier.type == TierType::kHbm) CheckDevices(tier, section);
  if (tier.numa_node) Check(section, kNumaNode, *tier.numa_node);
}

void CheckTiers(const Config& config) {
  if (config.tiers.size() > kMaxTiers) {
    throw Problem(At("storage", "tiers"), "there are {} tiers, but the limit is {}",
                  config.tiers.size(), kMaxTiers);
  }
  std::set<std::string_view> names;
  if (config.fallback_local) {
    CheckFallback(*config.fallback_local);
    names.insert(config.fallback_local->name);
  }
  std::vector<Directory> directories;
  for (size_t i = 0; i < config.tiers.size(); ++i) {
    const TierConfig& tier = config.tiers[i];
    const std::string section = TierKey(i);
    if (!names.insert(tier.name).second) {
      throw Problem(At(section, "name"), "duplicate tier name {}; give each tier its own",
                    Quote(tier.name));
    }
    CheckTier(tier, section);
    AddDirectories(tier, section, directories);
  }
  CheckDirectoriesDiffer(directories);
  CheckBucketsDiffer(config);
  CheckOneSpdkTier(config);
}

void CheckHbmIsFirst(const Config& config) {
  const TierConfig* first = nullptr;
  for (size_t i = 0; i < config.tiers.size(); ++i) {
    const TierConfig& tier = config.tiers[i];
    if (!tier.enabled) continue;
    if (first == nullptr) first = &tier;
    if (tier.type != TierType::kHbm || first == &tier) continue;
    const Place place = At(TierKey(i), "type");
    if (first->type == TierType::kHbm) {
      throw Problem(place,
                    "tiers {} and {} are both hbm; enable one, and list each GPU in its devices",
                    Quote(first->name), Quote(tier.name));
    }
    throw Problem(place, "hbm tier {} must be the first enabled tier; move it above {}",
                  Quote(tier.name), Quote(first->name));
  }
}

/// Checks that the enabled tiers make a store that can do what the config asks.
void CheckStack(const Config& config) {
  if (TiersInUse(config).empty()) {
    if (config.host.IsPureClient()) return;
    throw Problem(At("storage", "tiers"),
                  "no tier is enabled and fallback_local is off; set \"enabled: true\" on a tier");
  }
  if (config.durability == Durability::kStrict && !UsesPersistentTier(config)) {
    throw Problem(At("storage", "durability"),
                  "durability is \"strict\", but no persistent tier is enabled; enable a "
                  "disk or shared tier, or use \"relaxed\"");
  }
}

}  // namespace

void NumberRule::Check(double value, const Place& place) const {
  const bool in_range = (allows_zero || value > 0) && value >= min && value <= max;  // Not NaN.
  if (!in_range || (unit == Unit::kCount && value != std::floor(value))) {
    throw Problem(place, "{} is {}, but must be {}", key, value, Expected());
  }
}

std::string NumberRule::Expected() const {
  if (unit == Unit::kCount) {
    return fmt::format("a whole number from {} to {}", std::max(min, allows_zero ? 0.0 : 1.0), max);
  }
  const std::string_view noun = unit == Unit::kGibibytes   ? "a number of GiB"
                                : unit == Unit::kSeconds   ? "a number of seconds"
                                : unit == Unit::kTerabytes ? "a number of terabytes"
                                                           : "a fraction";
  if (allows_zero || min > 0) return fmt::format("{} from {} to {}", noun, min, max);
  return fmt::format("{} above 0 and at most {}", noun, max);
}

uint64_t ToBytes(double gibibytes) {
  return gibibytes > 0 ? std::max<uint64_t>(1, static_cast<uint64_t>(gibibytes * kGiB)) : 0;
}

double InGibibytes(uint64_t bytes) {
  const double exact = static_cast<double>(bytes) / kGiB;
  if (exact > kMaxGibibytes) return exact;
  for (int digits = 1; digits < std::numeric_limits<double>::max_digits10; ++digits) {
    // The middle of the range that rounds down to `bytes`.
    const std::string text = fmt::format("{:.{}g}", exact + 0.5 / kGiB, digits);
    double rounded = 0;
    std::from_chars(text.data(), text.data() + text.size(), rounded);
    if (ToBytes(rounded) == bytes) return rounded;
  }
  return exact;
}

fs::path Spelling(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  return ((error ? path : absolute) / "").lexically_normal();
}

fs::path Identify(const fs::path& path) {
  if (IsOnNetworkFilesystem(path)) return Spelling(path);  // Resolving it could hang.
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  return (error ? path.lexically_normal() : resolved) / "";
}

std::vector<const TierConfig*> TiersInUse(const Config& config) {
  std::vector<const TierConfig*> tiers;
  for (const TierConfig& tier : config.tiers) {
    if (tier.enabled) tiers.push_back(&tier);
  }
  if (tiers.empty() && config.fallback_local && config.fallback_local->enabled) {
    tiers.push_back(&*config.fallback_local);
  }
  return tiers;
}

bool UsesPersistentTier(const Config& config) {
  return std::ranges::any_of(TiersInUse(config), IsPersistent, &TierConfig::type);
}

std::string TierKey(size_t index) { return fmt::format("storage.tiers[{}]", index); }

Place At(std::string_view section, std::string_view key) {
  return {fmt::format("{}.{}", section, key)};
}

void CheckName(const std::string& name, std::string_view noun, const Place& place) {
  if (name.empty())
    throw Problem(place, "a {} needs a name, to label it in logs and statistics", noun);
  // Names go into logs and statistics as they are.
  if (name.size() > kMaxNameBytes || Quote(name) != '"' + name + '"') {
    throw Problem(place,
                  "{} name is {}, but must be at most {} bytes of printable UTF-8, with no double "
                  "quote or backslash",
                  noun, Quote(name), kMaxNameBytes);
  }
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

void CheckPathIfSet(const fs::path& path, const Place& place) {
  if (!path.empty()) CheckPath(path.native(), place);
}

void CheckFallback(const TierConfig& fallback) {
  constexpr std::string_view kSection = "storage.fallback_local";
  if (!IsDisk(fallback.type)) {
    throw Problem(At(kSection, "type"), "the fallback must be a filesystem or nvme tier");
  }
  if (fallback.raw) throw Problem(At(kSection, "path"), "the fallback must be a directory");
  if (fallback.placement != PlacementConfig{}) {
    throw Problem({std::string(kSection)}, "the fallback takes no placement settings");
  }
  CheckTier(fallback, kSection);
  // It may share a directory with a tier, since the two are never open together.
  std::vector<Directory> directories;
  AddDirectories(fallback, kSection, directories);
  CheckDirectoriesDiffer(directories);
}

void CheckConfig(const Config& config) {
  CheckTiers(config);
  CheckHbmIsFirst(config);
  CheckStack(config);
  CheckPlacement(config);
  Check("storage", kSharedPollS, config.shared_poll_s);
  Check("storage", kWriteBehindGb, InGibibytes(config.write_behind_bytes));
  Check("storage", kCopyThreads, config.copy_threads);
  Check("storage", kRecoveryWaitS, config.recovery_wait_s);
  Check("storage", kEvictGraceS, config.shared_evict_grace_s);
  Check("storage.timeouts", kCallS, config.timeouts.call_s);
  Check("storage.timeouts", kPerGbS, config.timeouts.per_gb_s);
  Check("storage.timeouts", kFlushS, config.timeouts.flush_s);
  Check("storage.backpressure.circuit_breaker", kErrorRate, config.circuit_breaker.error_rate);
  Check("storage.backpressure.circuit_breaker", kOpenS, config.circuit_breaker.open_s);
  CheckCluster(config);
  CheckHost(config);
  CheckObservation(config);
}

}  // namespace kvtier::config
