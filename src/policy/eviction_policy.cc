#include "policy/eviction_policy.h"

#include "policy/lru.h"

namespace kvtier {

std::unique_ptr<EvictionPolicy> MakePolicy(Eviction kind) {
  return std::make_unique<Lru>(/*follows_chains=*/kind != Eviction::kLru);
}

PolicyFactory PolicyFactoryFor(Eviction kind) {
  return [kind] { return MakePolicy(kind); };
}

}  // namespace kvtier
