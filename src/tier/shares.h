#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "kvtier/stats.h"

namespace kvtier {

/// A tenant's place in a pool's list. The default tenant is 0.
using Tenant = uint8_t;

/// What one named tenant may have of one tier.
struct Quota {
  uint32_t tag = 0;  ///< See TenantTag().
  uint64_t bytes = 0;
  bool borrow = false;
};

/// How one tier is divided among tenants. The default tenant has what the others' quotas leave, and
/// borrows. Not thread-safe.
class Shares {
 public:
  /// `usable_bytes` is the payload that the tier holds when it is full, if it has a capacity.
  /// `divided_bytes` is how much of that it keeps after draining, which is all it can guarantee.
  Shares(const std::vector<Quota>& quotas, std::optional<uint64_t> usable_bytes,
         uint64_t divided_bytes);

  [[nodiscard]] size_t size() const { return accounts_.size(); }
  /// The blocks of a tenant that is no longer configured count as the default tenant's.
  [[nodiscard]] Tenant TenantOf(uint64_t scope_id) const;

  /// `cost` is what a block takes of a quota: its size, or more if it is mostly overhead.
  void Charge(Tenant tenant, uint64_t cost) { accounts_[tenant].charged += cost; }
  void Refund(Tenant tenant, uint64_t cost) { accounts_[tenant].charged -= cost; }
  TenantTierStats& stats(Tenant tenant) { return accounts_[tenant].stats; }

  /// Whether the tenant may take `cost` more, if the tier has room.
  [[nodiscard]] bool Allows(Tenant tenant, uint64_t cost) const {
    return accounts_[tenant].borrow || Excess(tenant, cost) <= 0;
  }
  /// Whether evicting could ever make room for that.
  [[nodiscard]] bool CouldHold(Tenant tenant, uint64_t cost) const;
  /// How far past its quota the tenant would be with `cost` more.
  [[nodiscard]] int64_t Excess(Tenant tenant, uint64_t cost) const {
    const Account& account = accounts_[tenant];
    return static_cast<int64_t>(account.charged + cost - account.stats.quota_bytes);
  }

  /// Who may be made to give up a block so that `asker` can take `cost`, in order: those furthest
  /// past their quotas, and never another that is within its own or has borrowed less than the
  /// asker. With no asker the tier itself must shrink, and nobody is spared. The list lasts until
  /// the next call.
  const std::vector<Tenant>& Donors(std::optional<Tenant> asker, uint64_t cost);

 private:
  struct Account {
    uint32_t tag = 0;
    bool borrow = true;
    uint64_t charged = 0;
    TenantTierStats stats;
  };

  std::optional<uint64_t> usable_bytes_;
  std::vector<Account> accounts_;
  std::vector<Tenant> donors_{0};
};

}  // namespace kvtier
