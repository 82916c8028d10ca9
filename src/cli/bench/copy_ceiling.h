#pragma once

#include "cli/bench/ceiling.h"
#include "cli/bench/workload.h"

namespace kvtier::bench {

/// The fastest bare copy, on `threads` threads, between a workload's buffers and a huge-page arena
/// that stands in for the store. It takes the blocks in the order that `op` does.
Result<Ceiling> MakeCopyCeiling(const Workload& workload, Op op, uint32_t threads);

}  // namespace kvtier::bench
