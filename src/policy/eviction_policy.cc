#include "policy/eviction_policy.h"

#include "policy/adaptive.h"
#include "policy/lru.h"

namespace kvtier {

std::unique_ptr<EvictionPolicy> MakePolicy(Eviction kind) {
  if (kind == Eviction::kAdaptive) return MakeAdaptivePolicy();
  return std::make_unique<Lru>(/*follows_chains=*/kind == Eviction::kPrefixAwareLru);
}

PolicyFactory PolicyFactoryFor(Eviction kind) {
  return [kind] { return MakePolicy(kind); };
}

}  // namespace kvtier
