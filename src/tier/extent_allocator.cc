#include "tier/extent_allocator.h"

#include <algorithm>
#include <iterator>

namespace kvtier {

bool ExtentAllocator::Allocate(uint64_t size_bytes, uint64_t batch_bytes, size_t max_runs,
                               Extents& taken) {
  if (size_bytes > free_bytes_) return false;
  uint64_t left = size_bytes;
  if (carving_.size < left) {
    Settle();
    uint64_t reachable = 0;
    size_t runs = 0;
    for (auto run = by_size_.rbegin(); reachable < left; ++run) {
      if (++runs > max_runs) return false;
      reachable += run->first;
    }
    while (true) {
      auto run = by_size_.lower_bound({runs > 1 ? left : std::max(left, batch_bytes), 0});
      if (run == by_size_.end()) --run;
      carving_ = Remove(by_offset_.find(run->second));
      if (carving_.size >= left) break;
      taken.Add(carving_);
      left -= carving_.size;
    }
  }
  taken.Add({carving_.offset, left});
  carving_ = {carving_.offset + left, carving_.size - left};
  free_bytes_ -= size_bytes;
  return true;
}

void ExtentAllocator::Free(Extent extent) {
  free_bytes_ += extent.size;
  if (extent.end() == gathering_.offset) {
    gathering_ = {extent.offset, extent.size + gathering_.size};
  } else if (extent.offset == gathering_.end()) {
    gathering_.size += extent.size;
  } else {
    Insert(std::exchange(gathering_, extent));
  }
}

bool ExtentAllocator::Claim(Extent extent) {
  const auto holds = [&](const Extent& run) {
    return extent.offset >= run.offset && extent.offset < run.end() &&
           extent.size <= run.end() - extent.offset;
  };
  if (!holds(carving_)) {
    Settle();
    auto run = by_offset_.upper_bound(extent.offset);
    if (run == by_offset_.begin()) return false;
    --run;
    if (!holds({run->first, run->second})) return false;
    carving_ = Remove(run);
  }
  // A manifest is loaded newest first, so the next claim is likely to be just below this one.
  Insert({extent.end(), carving_.end() - extent.end()});
  carving_.size = extent.offset - carving_.offset;
  free_bytes_ -= extent.size;
  return true;
}

std::vector<Extent> ExtentAllocator::TakeLowest(uint64_t size_bytes) {
  return TakeFromEnd(size_bytes, false);
}

std::vector<Extent> ExtentAllocator::TakeHighest(uint64_t size_bytes) {
  return TakeFromEnd(size_bytes, true);
}

std::vector<Extent> ExtentAllocator::TakeFromEnd(uint64_t size_bytes, bool highest) {
  Settle();
  std::vector<Extent> taken;
  while (size_bytes > 0 && !by_offset_.empty()) {
    const Extent run = Remove(highest ? std::prev(by_offset_.end()) : by_offset_.begin());
    const uint64_t size = std::min(run.size, size_bytes);
    taken.push_back({highest ? run.end() - size : run.offset, size});
    Insert({highest ? run.offset : run.offset + size, run.size - size});
    size_bytes -= size;
    free_bytes_ -= size;
  }
  return taken;
}

std::vector<Extent> ExtentAllocator::Runs() {
  Settle();
  std::vector<Extent> runs;
  runs.reserve(by_offset_.size());
  for (const auto& [offset, size] : by_offset_) runs.push_back({offset, size});
  return runs;
}

void ExtentAllocator::Settle() {
  Insert(std::exchange(carving_, {}));
  Insert(std::exchange(gathering_, {}));
}

void ExtentAllocator::Insert(Extent extent) {
  if (extent.size == 0) return;
  auto after = by_offset_.lower_bound(extent.offset);
  if (after != by_offset_.begin()) {
    const auto before = std::prev(after);
    if (before->first + before->second == extent.offset) {
      const Extent joined = Remove(before);
      extent = {joined.offset, joined.size + extent.size};
    }
  }
  if (after != by_offset_.end() && after->first == extent.end())
    extent.size += Remove(after++).size;
  by_offset_.emplace_hint(after, extent.offset, extent.size);
  by_size_.emplace(extent.size, extent.offset);
}

Extent ExtentAllocator::Remove(ByOffset::iterator run) {
  const Extent extent{run->first, run->second};
  by_size_.erase({extent.size, extent.offset});
  by_offset_.erase(run);
  return extent;
}

}  // namespace kvtier
