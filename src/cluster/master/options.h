#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "kvtier/config.h"

namespace kvtier::cluster {

/// Masters that share a state should have the same.
struct MasterOptions {
  using Span = std::chrono::milliseconds;

  Span heartbeat{1000};  ///< What nodes are asked for.
  Span silence{3000};    ///< A node that has not been heard for this long is left out of answers.
  Span expiry{10000};    ///< After this long it is forgotten, and must join and resync.
  Span engine_expiry{30000};  ///< Both of those, for an id that has no storage.
  Span reaper_interval{250};
  Span hit_ttl = std::chrono::hours(2);  ///< From a block's last counted match.
  Span hit_sweep = std::chrono::minutes(1);
  Span shutdown{3000};  ///< How long calls in progress may take once the master is told to stop.

  uint32_t index_shards = 1024;     ///< Of a directory in memory; 1 to 4096.
  uint32_t hit_batch_limit = 4096;  ///< The most blocks in one query of hit counts.
  uint64_t removal_log_bytes = uint64_t{64} << 20;
  PutPlacement placement = PutPlacement::kMostAvailable;
  PutAffinity affinity = PutAffinity::kLocal;
};

/// Fails with kConfig.
Result<> CheckOptions(const MasterOptions& options);
/// On one line.
std::string DescribeTimings(const MasterOptions& options);

}  // namespace kvtier::cluster
