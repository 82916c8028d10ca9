#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "device/device.h"

namespace kvtier {

/// The runs that hold one block, in the block's order. The usual single run needs no heap.
class Extents {
 public:
  Extents() = default;
  explicit Extents(Extent only) : only_(only) {}

  void Add(Extent extent) {
    if (only_.size == 0) {
      only_ = extent;
      return;
    }
    if (several_.empty()) several_.push_back(only_);
    several_.push_back(extent);
  }

  [[nodiscard]] std::span<const Extent> all() const {
    if (!several_.empty()) return several_;
    return {&only_, only_.size > 0 ? size_t{1} : size_t{0}};
  }

  /// Calls `visit` with each run of the device that holds part of `size` bytes from `begin`.
  template <typename Visit>
  void ForEachIn(uint64_t begin, uint64_t size, Visit visit) const {
    for (const Extent& extent : all()) {
      if (size == 0) return;
      const uint64_t skipped = std::min(begin, extent.size);
      const uint64_t taken = std::min(size, extent.size - skipped);
      if (taken > 0) visit(Extent{extent.offset + skipped, taken});
      begin -= skipped;
      size -= taken;
    }
  }

 private:
  Extent only_;
  std::vector<Extent> several_;
};

/// Where an extent tier keeps one block.
struct Location {
  Extents extents;
  /// On disk, the frame's offset on the same volume. In memory, the header's offset in the arena.
  uint64_t header_at = 0;
  uint32_t header_bytes = 0;
  uint8_t volume = 0;
  /// Whether it was written or read before in this run, and so may be in the page cache.
  bool seen = false;
  /// Orders the tier's records by when they were written.
  uint64_t sequence = 0;

  /// The whole pages that hold the frame on disk.
  [[nodiscard]] Extent header_pages() const {
    const uint64_t begin = RoundDown(header_at, kPageBytes);
    return {begin, RoundUp(header_at + header_bytes, kPageBytes) - begin};
  }
};

}  // namespace kvtier
