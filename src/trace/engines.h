#pragma once

#include <cstdint>

#include "trace/workload.h"

namespace kvtier::trace {

enum class Routing : uint8_t {
  /// To the node that last had its longest known prefix, if that is over half of it. Else in turn.
  kPrefix,
  kRoundRobin,
};

/// Spreads requests over engines that each cache prefixes by recency, and cuts from each request
/// what its engine has. Returns the number of blocks that were cut.
Result<uint64_t> PassThroughEngines(Workload& workload, uint32_t nodes, uint64_t cache_bytes,
                                    Routing routing);

}  // namespace kvtier::trace
