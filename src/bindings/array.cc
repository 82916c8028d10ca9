#include "bindings/array.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>
#include <vector>

namespace kvtier::python {

int64_t Array::StrideBytes(size_t axis) const {
  if (strides != nullptr) return strides[axis] * stride_unit_bytes;
  int64_t stride = item_bytes;
  for (const int64_t length : shape.subspan(axis + 1)) stride *= length;
  return stride;
}

uint64_t Array::SizeBytes() const {
  uint64_t size = item_bytes;
  for (const int64_t length : shape) {
    if (__builtin_mul_overflow(size, length, &size)) size = std::numeric_limits<uint64_t>::max();
  }
  return size;
}

Array::Runs Array::FindRuns() const {
  const uint64_t size = SizeBytes();
  if (strides == nullptr || size == 0) return {.outer_axes = 0, .run_bytes = size};
  Runs runs{.outer_axes = shape.size(), .run_bytes = static_cast<uint64_t>(item_bytes)};
  for (; runs.outer_axes > 0; --runs.outer_axes) {
    const size_t axis = runs.outer_axes - 1;
    // An axis of length 1 is never stepped along, so its stride means nothing.
    if (shape[axis] != 1 && std::cmp_not_equal(StrideBytes(axis), runs.run_bytes)) break;
    runs.run_bytes *= shape[axis];
  }
  return runs;
}

bool Array::ItemsAreDistinct() const {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.emplace_back(std::abs(StrideBytes(axis)), shape[axis]);
  }
  // From the finest axis up, each step must clear all that the finer axes cover.
  std::ranges::sort(axes);
  int64_t covered_bytes = item_bytes;
  for (const auto& [stride, length] : axes) {
    if (stride < covered_bytes) return false;
    covered_bytes += stride * (length - 1);
  }
  return true;
}

}  // namespace kvtier::python
