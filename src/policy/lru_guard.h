#pragma once

#include <algorithm>
#include <cstdint>

namespace kvtier {

/// Keeps score between a policy and the LRU that it stands in for, and says when to follow LRU.
///
/// The lead is narrowly bounded, so that neither an old win nor an old loss outlasts a change of
/// workload. The credit is the same score over the long run, plus a small share of the traffic. It
/// limits what is staked on a guess, since the lead shows a loss only once it has been made.
class LruGuard {
 public:
  /// Hits that only the policy had, or with a negative count, that only LRU would have had.
  void Score(int64_t blocks) {
    lead_ = std::clamp(lead_ + blocks, -bound_, bound_);
    credit_ += blocks * kBlocksPerAllowedLoss;
  }
  /// Hits that a bet on a scan would have won.
  void NoteMissedChance(int64_t blocks) { credit_ += blocks * kBlocksPerAllowedLoss; }
  /// Blocks were inserted or hit.
  void NoteTraffic(int64_t blocks) { credit_ += blocks; }

  /// Call it several times in each fill of the tier. While it follows LRU the two score alike, so
  /// a loss is slowly forgiven.
  void Review(uint64_t stored_blocks, double run_blocks) {
    const auto stored = static_cast<int64_t>(stored_blocks);
    bound_ = std::max(stored / kBoundsPerFill, static_cast<int64_t>(kMinBoundRuns * run_blocks));
    if (lead_ < 0) lead_ += bound_ / kReviewsToForgive + 1;
    credit_ = std::clamp<int64_t>(credit_, 0, stored * kBlocksPerAllowedLoss);
  }

  [[nodiscard]] bool behind() const { return lead_ < -bound_ / 2; }
  /// Whether the credit would cover the loss of so many hits.
  [[nodiscard]] bool Affords(int64_t blocks) const {
    return blocks * kBlocksPerAllowedLoss <= credit_;
  }

 private:
  static constexpr uint32_t kBoundsPerFill = 16;
  static constexpr uint32_t kMinBoundRuns = 8;
  static constexpr uint32_t kReviewsToForgive = 32;
  /// A quarter of a point of hit ratio.
  static constexpr int64_t kBlocksPerAllowedLoss = 400;

  int64_t lead_ = 0;
  int64_t bound_ = 0;
  int64_t credit_ = 0;  // In blocks of traffic.
};

}  // namespace kvtier
