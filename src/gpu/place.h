#pragma once

#include <cstdint>
#include <vector>

#include "gpu/gpu.h"

namespace kvtier {

class CopyEngine;

/// Addresses [begin, end), which are all reached in the same way.
struct Place {
  uint64_t begin = 0;
  uint64_t end = 0;
  CopyEngine* gpu = nullptr;  ///< Null for host memory.
  bool pinned = false;        ///< Host memory that GPUs can reach.

  [[nodiscard]] bool Holds(uint64_t address) const { return address - begin < end - begin; }
};

class Gpu {
 public:
  /// In order of address. A plain GPU has one, which covers every address.
  std::vector<Place> places;
  /// A Device's memory, whose runs are long, as opposed to a caller's.
  bool is_device = false;
};

/// Lets HostRegions be registered from now on.
void StartPinning(const CopyEngine& engine);

Place FindHostPlace(uint64_t address);

}  // namespace kvtier
