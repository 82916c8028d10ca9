#include "gpu/double/machine.h"

namespace kvtier::cuda {

uint64_t RunWarp(const kernel::Tables& tables, const kernel::Segment& segment) {
  uint64_t term = 0;
  for (uint32_t lane = 0; lane < kernel::kLanes; ++lane) {
    term ^= kernel::CopyLane(tables, tables.multipliers, segment, lane);
  }
  return term;
}

}  // namespace kvtier::cuda
