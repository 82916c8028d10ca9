#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The words that a config may use, and where.

namespace kvtier::config {

// In the order of TierType, Durability and IoEngine.
inline constexpr std::array<std::string_view, 3> kTierTypes = {"memory", "filesystem", "nvme"};
inline constexpr std::array<std::string_view, 2> kDurabilities = {"relaxed", "strict"};
inline constexpr std::array<std::string_view, 2> kIoEngines = {"auto", "threads"};

inline constexpr std::array<std::string_view, 6> kScopes = {"node",    "rack",   "pod",
                                                            "cluster", "region", "fleet"};
/// In LifeboatCache's schema, but not in this release.
inline constexpr std::array<std::string_view, 5> kAbsentTierTypes = {"nfs", "ontap", "s3", "nixl",
                                                                     "doca_memos"};

/// The kinds of map in a config, as bits.
enum Level : uint8_t {
  kTop = 1 << 0,
  kStorage = 1 << 1,
  kMemoryTier = 1 << 2,
  kDiskTier = 1 << 3,
  kFallback = 1 << 4,
  kTimeouts = 1 << 5,
  kBackpressure = 1 << 6,
  kBreaker = 1 << 7,
  kAnyTier = kMemoryTier | kDiskTier,
  kAnyDisk = kDiskTier | kFallback,
  kAnyMedium = kAnyTier | kFallback,
};

std::vector<std::string_view> KeysOf(Level level);

/// Says why `key` is not one of KeysOf(level), in the map that is called `title`.
std::string ExplainRefusedKey(std::string_view key, Level level, std::string_view title);

}  // namespace kvtier::config
