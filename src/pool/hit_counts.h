#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "block/identity.h"

namespace kvtier {

/// Counts the recent hits of blocks in a fixed table, so a count is lost when another block takes
/// its place. Thread-safe.
class HitCounts {
 public:
  explicit HitCounts(bool needed) : cells_(needed ? kCells : 0) {}

  /// Counts a hit. If that makes `goal` it returns true, and starts again.
  bool Reaches(Digest digest, uint32_t goal) {
    if (goal <= 1) return goal == 1;
    std::atomic<uint32_t>& cell = cells_[digest.low % kCells];
    const auto tag = static_cast<uint32_t>(digest.high) & ~kCountMask;
    const uint32_t before = cell.load(std::memory_order_relaxed);
    const uint32_t count = (before & ~kCountMask) == tag ? (before & kCountMask) + 1 : 1;
    cell.store(count >= goal ? 0 : tag | count, std::memory_order_relaxed);
    return count >= goal;
  }

 private:
  static constexpr size_t kCells = size_t{1} << 22;
  static constexpr uint32_t kCountMask = 0xFF;

  std::vector<std::atomic<uint32_t>> cells_;
};

}  // namespace kvtier
