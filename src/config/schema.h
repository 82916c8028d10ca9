#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The words that a config may use, and where.

namespace kvtier::config {

// Each in the order of its enum.
inline constexpr std::array<std::string_view, 7> kTierTypes = {
    "memory", "filesystem", "nvme", "hbm", "nfs", "ontap", "s3"};
inline constexpr std::array<std::string_view, 2> kDurabilities = {"relaxed", "strict"};
inline constexpr std::array<std::string_view, 2> kIoEngines = {"auto", "threads"};
inline constexpr std::array<std::string_view, 5> kOffloadTriggers = {
    "auto", "write_through", "on_evict", "watermark", "never"};
inline constexpr std::array<std::string_view, 4> kPromoteTriggers = {"auto", "never", "on_read",
                                                                     "on_hits"};
inline constexpr std::array<std::string_view, 2> kPromoteModes = {"copy", "move"};
inline constexpr std::array<std::string_view, 3> kProtocols = {"any", "pnfs", "pnfs_rdma"};

inline constexpr std::array<std::string_view, 3> kEvictions = {"adaptive", "prefix_aware_lru",
                                                               "lru"};
inline constexpr std::array<std::string_view, 2> kPutPlacements = {"most_available", "random"};
inline constexpr std::array<std::string_view, 3> kPutAffinities = {"none", "same", "local"};
inline constexpr std::array<std::string_view, 3> kRdmaUses = {"auto", "off", "required"};
inline constexpr std::array<std::string_view, 5> kLogLevels = {"debug", "info", "warning", "error",
                                                               "off"};

inline constexpr std::array<std::string_view, 6> kScopes = {"node",    "rack",   "pod",
                                                            "cluster", "region", "fleet"};
inline constexpr std::array<std::string_view, 3> kEncryptions = {"AES256", "aws:kms",
                                                                 "aws:kms:dsse"};
/// Tier types of LifeboatCache's schema for which a memory tier stands in.
inline constexpr std::array<std::string_view, 2> kStandInTypes = {"nixl", "doca_memos"};

/// The capacity_gb of a persistent tier that only free space limits.
inline constexpr std::string_view kUnlimited = "unlimited";
inline constexpr std::string_view kFallbackName = "fallback_local";

/// The kinds of map in a config, as bits.
enum Level : uint32_t {
  kTop = 1 << 0,
  kStorage = 1 << 1,
  kMemoryTier = 1 << 2,
  kDiskTier = 1 << 3,
  kFallback = 1 << 4,
  kTimeouts = 1 << 5,
  kBackpressure = 1 << 6,
  kBreaker = 1 << 7,
  kHbmTier = 1 << 8,
  kHost = 1 << 9,
  kTenant = 1 << 10,
  kNfsTier = 1 << 11,
  kOntapTier = 1 << 12,
  kS3Tier = 1 << 13,
  kRest = 1 << 14,
  kCluster = 1 << 15,
  kTls = 1 << 16,
  kTelemetry = 1 << 17,
  kRecording = 1 << 18,
  kSpdk = 1 << 24,
  kAnyMounted = kNfsTier | kOntapTier,
  kAnyTier = kMemoryTier | kDiskTier | kHbmTier | kAnyMounted | kS3Tier,
  kAnyDisk = kDiskTier | kFallback,
  kAnyMedium = kAnyTier | kFallback,
  kAnyLevel = UINT32_MAX,
};

std::vector<std::string_view> KeysOf(Level level);

/// Says why `key` is not one of KeysOf(level), in the map that is called `title`.
std::string ExplainRefusedKey(std::string_view key, Level level, std::string_view title);

}  // namespace kvtier::config
