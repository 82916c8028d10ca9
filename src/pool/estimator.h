#pragma once

#include "kvtier/config.h"

namespace kvtier {

class Pool;

/// From now on, the pool's Stats have `estimates`, if each of its tiers has a capacity. Only before
/// the pool is used.
void StartEstimating(Pool& pool, const Config& config);

}  // namespace kvtier
