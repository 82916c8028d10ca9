#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "kvtier/buffers.h"

namespace kvtier::python {

enum class ItemKind : uint8_t { kSigned, kUnsigned, kOther };

/// The layout of memory that a Python object has exported, by any protocol. The shape and
/// strides belong to the exporter, so read them before any more Python code runs.
struct Array {
  std::byte* data = nullptr;
  int64_t item_bytes = 1;
  std::span<const int64_t> shape;
  const int64_t* strides = nullptr;       ///< Null when the array is contiguous in C order.
  int64_t stride_unit_bytes = 1;          ///< The buffer protocol counts in bytes, DLPack in items.
  ItemKind item_kind = ItemKind::kOther;  ///< Integers count only in this machine's byte order.
  MemoryKind memory = MemoryKind::kHost;
  bool read_only = false;
  std::optional<int32_t> gpu{};       ///< The ordinal, where the protocol tells it.
  std::optional<uintptr_t> stream{};  ///< The CUDA stream whose work the array waits for, if any.

  [[nodiscard]] int64_t StrideBytes(size_t axis) const;
  /// Saturates, since a broadcast array can claim any size.
  [[nodiscard]] uint64_t SizeBytes() const;

  /// The array is a contiguous run of `run_bytes` for each index into its first `outer_axes`.
  struct Runs {
    size_t outer_axes;
    uint64_t run_bytes;
  };
  [[nodiscard]] Runs FindRuns() const;

  /// False if two items may be the same memory, as in a broadcast array.
  [[nodiscard]] bool ItemsAreDistinct() const;

  /// Calls `visit(address)` for each index into the first `axes` axes, in C order.
  template <typename Visit>
  void ForEach(size_t axes, Visit visit) const {
    Walk(data, 0, axes, visit);
  }

 private:
  template <typename Visit>
  void Walk(std::byte* start, size_t axis, size_t axes, Visit& visit) const {
    if (axis == axes) return visit(start);
    const int64_t stride = StrideBytes(axis);
    for (int64_t i = 0; i < shape[axis]; ++i) Walk(start + i * stride, axis + 1, axes, visit);
  }
};

}  // namespace kvtier::python
