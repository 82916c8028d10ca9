#include "tier/shares.h"

#include "block/identity.h"

namespace kvtier {

Shares::Shares(const std::vector<Quota>& quotas, std::optional<uint64_t> usable_bytes,
               uint64_t divided_bytes)
    : usable_bytes_(usable_bytes), accounts_(1) {
  uint64_t left = divided_bytes;
  for (const Quota& quota : quotas) {
    accounts_.push_back({quota.tag, quota.borrow, 0, {.quota_bytes = quota.bytes}});
    left -= std::min(left, quota.bytes);
  }
  accounts_.front().stats.quota_bytes = left;
}

Tenant Shares::TenantOf(uint64_t scope_id) const {
  for (size_t i = 1; i < size(); ++i) {
    if (accounts_[i].tag == TenantTagIn(scope_id)) return static_cast<Tenant>(i);
  }
  return 0;
}

bool Shares::CouldHold(Tenant tenant, uint64_t cost) const {
  if (!accounts_[tenant].borrow) return cost <= accounts_[tenant].stats.quota_bytes;
  if (size() == 1 || !usable_bytes_) return true;
  for (size_t i = 0; i < size(); ++i) {
    if (i != tenant) cost += std::min(accounts_[i].charged, accounts_[i].stats.quota_bytes);
  }
  return cost <= *usable_bytes_;
}

const std::vector<Tenant>& Shares::Donors(std::optional<Tenant> asker, uint64_t cost) {
  if (size() == 1) return donors_;
  const auto excess = [&](Tenant tenant) { return Excess(tenant, tenant == asker ? cost : 0); };
  const bool at_limit = asker && !Allows(*asker, cost);
  // A large batch, whose own blocks cannot go yet, must not take more than its fair part.
  const int64_t least = asker ? std::max<int64_t>(Excess(*asker, 0), 1) : 0;
  donors_.clear();
  for (size_t i = 0; i < size(); ++i) {
    const auto tenant = static_cast<Tenant>(i);
    if (!asker || tenant == asker || (!at_limit && excess(tenant) >= least))
      donors_.push_back(tenant);
  }
  std::ranges::sort(donors_, std::greater(), excess);
  return donors_;
}

}  // namespace kvtier
