#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace kvtier {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
/// The alignment of direct I/O, and the unit of disk space.
inline constexpr uint64_t kPageBytes = 4 * kKiB;

constexpr uint64_t CeilDiv(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) { return CeilDiv(value, unit) * unit; }
constexpr uint64_t RoundDown(uint64_t value, uint64_t unit) { return value / unit * unit; }

static_assert(std::endian::native == std::endian::little, "stored formats are little-endian");

/// Reads a value from any alignment.
template <typename T>
  requires std::has_unique_object_representations_v<T>
T Load(const void* at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

/// Brings a byte's cache line in. A loop of these overlaps its misses. It is a real load, since
/// some CPUs drop most of a burst of prefetch hints.
inline void Preload(const void* at) { (void)*static_cast<const volatile char*>(at); }

/// Writes a value at any alignment, and returns the address after it.
template <typename T>
  requires std::has_unique_object_representations_v<T>
std::byte* Emit(std::byte* at, const T& value) {
  std::memcpy(at, &value, sizeof(T));
  return at + sizeof(T);
}

}  // namespace kvtier
