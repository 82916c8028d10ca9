#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "kvtier/status.h"

namespace kvtier::bench {

/// The cores that this process may run on.
uint32_t Cores();

std::string CpuModel();

/// The size of the CPU's last cache level, or 0 if it is unknown.
uint64_t CpuCacheBytes();

/// What can be allocated without swapping or passing a container's limit.
uint64_t AvailableMemoryBytes();

/// This process's anonymous, shared and huge-page memory, after free heap has been given back.
uint64_t ResidentBytes();

struct Unmapper {
  uint64_t size = 0;
  void operator()(std::byte* data) const;
};
using Region = std::unique_ptr<std::byte[], Unmapper>;

/// Page-aligned memory, on huge pages where they can be had, and filled with random bytes that
/// depend only on `seed`.
Result<Region> MakeRandomRegion(uint64_t size, uint64_t seed);

/// SplitMix64's output function: a bijection that turns a counter into random bits.
constexpr uint64_t Scramble(uint64_t counter) {
  uint64_t bits = (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace kvtier::bench
