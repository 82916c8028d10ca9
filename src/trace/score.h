#pragma once

#include <cstdint>
#include <vector>

#include "kvtier/stats.h"

namespace kvtier::trace {

/// What a cache gave for the steps that are counted.
struct Score {
  uint64_t hits = 0;
  uint64_t hit_bytes = 0;
  uint64_t hit_tokens = 0;  ///< Of requests.
  Stats stats{};            ///< With the config's own types and capacities.
  uint64_t verified_blocks = 0;
};

}  // namespace kvtier::trace
