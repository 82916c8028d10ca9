#pragma once

#include <algorithm>
#include <cstdint>

namespace kvtier {

/// Keeps score between a policy and the LRU that it stands in for, and says when to follow LRU. The
/// score is bounded, so that neither an old lead nor an old loss outlasts a change of workload.
class LruGuard {
 public:
  /// Hits that only the policy had, or with a negative count, that only LRU would have had.
  void Score(int64_t blocks) { lead_ = std::clamp(lead_ + blocks, -bound_, bound_); }

  /// Call it several times in each fill of the tier. While it follows LRU the two score alike, so
  /// a loss is slowly forgiven.
  void Review(uint64_t stored_blocks, double run_blocks) {
    bound_ = std::max(static_cast<int64_t>(stored_blocks / kBoundsPerFill),
                      static_cast<int64_t>(kMinBoundRuns * run_blocks));
    if (lead_ < 0) lead_ += bound_ / kReviewsToForgive + 1;
  }

  [[nodiscard]] bool behind() const { return lead_ < -bound_ / 2; }

 private:
  static constexpr uint32_t kBoundsPerFill = 16;
  static constexpr uint32_t kMinBoundRuns = 8;
  static constexpr uint32_t kReviewsToForgive = 32;

  int64_t lead_ = 0;
  int64_t bound_ = 0;
};

}  // namespace kvtier
