#pragma once

#include <memory>

#include "policy/eviction_policy.h"

namespace kvtier {

/// Evicts orphans, then the tail of the chain from which it expects the fewest hits for the time
/// that it would stay. Until it has evidence, it is a prefix-aware LRU. See docs/eviction.md.
std::unique_ptr<EvictionPolicy> MakeAdaptivePolicy();

}  // namespace kvtier
