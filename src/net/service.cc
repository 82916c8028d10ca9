#include "net/service.h"

#include "base/error.h"
#include "kvtier/store.h"

namespace kvtier::net {
namespace {

std::vector<std::string> TenantsOf(Pool& pool) {
  std::vector<std::string> names(1);
  for (const TenantStats& tenant : pool.GetStats().tenants) names.push_back(tenant.name);
  return names;
}

Service::FrontFile FrontFileOf(Pool& pool) {
  const Tier* front = pool.stack().front().get();
  std::vector<int> descriptors;
  if (front != nullptr) front->Share(descriptors);
  return descriptors.empty() ? Service::FrontFile() : Service::FrontFile{front, descriptors[0]};
}

uint64_t LargestBlockOf(Pool& pool) {
  uint64_t largest = 0;
  for (const TierStats& tier : pool.GetStats().tiers) {
    // A persistent tier may state no capacity.
    const bool open = tier.capacity_bytes == 0 && IsPersistent(tier.type);
    largest = std::max(largest, open ? kMaxBlockBytes : tier.capacity_bytes);
  }
  return largest;
}

}  // namespace

Service::Service(Pool& its_pool, PeerHooks its_hooks)
    : pool(its_pool),
      hooks(std::move(its_hooks)),
      tenants(TenantsOf(pool)),
      front_file(FrontFileOf(pool)),
      largest_block(LargestBlockOf(pool)),
      pins(pool.memory_bytes() / 4),
      rooms(pool.memory_bytes() / 4) {}

Result<Scope> Service::ScopeOf(const ScopeName& name) const {
  if (std::ranges::find(tenants, name.tenant) == tenants.end())
    return Fail(ErrorCode::kUnavailable, "its config does not list that tenant");
  if (name.name_space.size() > kMaxNamespaceBytes)
    return Fail(ErrorCode::kUnavailable, "the namespace is too long");
  return Scope(std::string(name.tenant), std::string(name.name_space), name.generation);
}

Allowance::Share ShareFor(Allowance& allowance, uint64_t held, uint64_t bytes) {
  return held + bytes <= allowance.cap() / 2 ? allowance.Take(bytes) : Allowance::Share();
}

}  // namespace kvtier::net
