#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "config/problem.h"
#include "kvtier/config.h"

// The rules for values, whether they came from YAML or from C++. Each check throws a Problem.

namespace kvtier::config {

enum class Unit : uint8_t { kGibibytes, kSeconds, kShare, kCount, kTerabytes };

/// The values that a numeric key may take, in the unit that a config file uses.
struct NumberRule {
  std::string_view key;
  Unit unit;
  bool allows_zero;
  double max;
  double min = 0;  ///< If above 0, the least value.

  void Check(double value, const Place& place) const;
  /// Such as "a number of seconds from 0 to 86400".
  [[nodiscard]] std::string Expected() const;
};

// 1 PiB and a day: past any real setting, far from overflow, and low enough to catch a size that
// was given in bytes.
inline constexpr double kMaxGibibytes = 1 << 20;
inline constexpr double kMaxSeconds = 86400;

inline constexpr NumberRule kCapacityGb{"capacity_gb", Unit::kGibibytes, false, kMaxGibibytes};
inline constexpr NumberRule kMinFreeGb{"min_free_gb", Unit::kGibibytes, true, kMaxGibibytes};
inline constexpr NumberRule kWriteBehindGb{"write_behind_gb", Unit::kGibibytes, false,
                                           kMaxGibibytes};
inline constexpr NumberRule kHighWatermark{"high_watermark", Unit::kShare, false, 1};
inline constexpr NumberRule kLowWatermark{"low_watermark", Unit::kShare, false, 1};
inline constexpr NumberRule kErrorRate{"error_rate", Unit::kShare, true, 1};
inline constexpr NumberRule kNumaNode{"numa_node", Unit::kCount, true, 1023};
inline constexpr NumberRule kQueueDepth{"queue_depth", Unit::kCount, false, 256};
inline constexpr NumberRule kCopyThreads{"copy_threads", Unit::kCount, true, 256};
inline constexpr NumberRule kRecoveryWaitS{"recovery_wait_s", Unit::kSeconds, true, kMaxSeconds};
inline constexpr NumberRule kCallS{"call_s", Unit::kSeconds, false, kMaxSeconds};
inline constexpr NumberRule kPerGbS{"per_gb_s", Unit::kSeconds, true, kMaxSeconds};
inline constexpr NumberRule kFlushS{"flush_s", Unit::kSeconds, false, kMaxSeconds};
inline constexpr NumberRule kOpenS{"open_s", Unit::kSeconds, false, kMaxSeconds};
inline constexpr NumberRule kDevices{"devices", Unit::kCount, true, 1023};
inline constexpr NumberRule kEvictGraceS{"shared_evict_grace_s", Unit::kSeconds, true, kMaxSeconds};
inline constexpr NumberRule kIdleExitS{"idle_exit_s", Unit::kSeconds, false, kMaxSeconds};
inline constexpr NumberRule kQuotaGb{"quota_gb", Unit::kGibibytes, true, kMaxGibibytes};
inline constexpr NumberRule kParallelism{"parallelism", Unit::kCount, false, 1024};
inline constexpr NumberRule kMultipartParallelism{"multipart_parallelism", Unit::kCount, false,
                                                  256};
inline constexpr NumberRule kMaxAgeS{"max_age_s", Unit::kSeconds, false, 3653 * kMaxSeconds};
inline constexpr NumberRule kSharedPollS{"shared_poll_s", Unit::kSeconds, false, 60, 0.05};
inline constexpr NumberRule kPromoteHits{"promote_hits", Unit::kCount, false, 255, 2};
inline constexpr NumberRule kWeight{"weight", Unit::kCount, false, 1'000'000};
inline constexpr NumberRule kWriteBudget{"write_budget_tb_per_day", Unit::kTerabytes, false, 1e6};
inline constexpr NumberRule kStripeKb{"stripe_kb", Unit::kCount, false, 1 << 20, 4};
inline constexpr NumberRule kMemoryMb{"memory_mb", Unit::kCount, false, 1 << 20, 128};
inline constexpr NumberRule kRamDiskMb{"ram_disk_mb", Unit::kCount, true, 1 << 20};
inline constexpr NumberRule kPort{"port", Unit::kCount, true, 65535};
inline constexpr NumberRule kStreams{"streams", Unit::kCount, false, 64};
inline constexpr NumberRule kReplicas{"replicas", Unit::kCount, false, 8};
inline constexpr NumberRule kMaxGb{"max_gb", Unit::kGibibytes, false, kMaxGibibytes};
inline constexpr NumberRule kUids{"uids", Unit::kCount, true, UINT32_MAX - 1};  // -1 is nobody's.

/// A positive size never rounds down to nothing.
uint64_t ToBytes(double gibibytes);
/// The number with the fewest digits that ToBytes() turns into `bytes`.
double InGibibytes(uint64_t bytes);

/// Absolute, with no "." or "..", and ending in a slash. It does not touch the filesystem.
std::filesystem::path Spelling(const std::filesystem::path& path);
/// One spelling for all the names of a file, as far as the filesystem can tell yet.
std::filesystem::path Identify(const std::filesystem::path& path);

/// The enabled tiers or, if there are none, the fallback.
std::vector<const TierConfig*> TiersInUse(const Config& config);
/// Whether one of TiersInUse() is a disk tier or a shared one.
bool UsesPersistentTier(const Config& config);

/// The place of `key` in the map whose path is `section`.
Place At(std::string_view section, std::string_view key);
/// The path of an item of storage.tiers.
std::string TierKey(size_t index);

void CheckPath(std::string_view path, const Place& place);
void CheckPathIfSet(const std::filesystem::path& path, const Place& place);
/// `noun` is "tier", "group" or "tenant".
void CheckName(const std::string& name, std::string_view noun, const Place& place);

// The Problems of these carry a key's path but no line. A tier's directories are always
// called "path[0]", "path[1]" and so on.
void CheckMount(const TierConfig& tier, std::string_view section);
void CheckFallback(const TierConfig& fallback);
/// The keys that only nfs, ontap or s3 tiers have.
void CheckSharedTier(const TierConfig& tier, std::string_view section);
void CheckBucketsDiffer(const Config& config);
void CheckPlacement(const Config& config);
void CheckHost(const Config& config);
void CheckCluster(const Config& config);
/// The telemetry and recording sections.
void CheckObservation(const Config& config);
void CheckConfig(const Config& config);

}  // namespace kvtier::config
