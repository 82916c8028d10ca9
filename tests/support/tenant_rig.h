#pragma once

#include <string>

#include "support/rig.h"

namespace kvtier {

/// A Rig for tests that count in blocks of one size.
class TenantRig : public Rig {
 protected:
  static constexpr size_t kBlock = 16 * kKiB;

  /// With the same quota on MemoryTier() and Disk().
  void AddTenant(std::string name, uint64_t quota_blocks, bool borrow = false) {
    const uint64_t bytes = quota_blocks * kBlock;
    config_.host.tenants.push_back({std::move(name), {{"dram", bytes}, {"disk", bytes}}, borrow});
  }

  /// Becomes the tenant, and puts unrelated blocks "k0", "k1" and so on. Returns how many it could.
  size_t Fill(std::string tenant, size_t count, size_t first = 0) {
    As(std::move(tenant));
    return std::ranges::count(Put(Chain("k", count, first), kBlock, {.chain = false}), Status::kOk);
  }

  TenantTierStats PartOf(std::string_view tenant, size_t tier = 0) {
    const std::vector<TenantStats> all = session_->GetStats().tenants;
    return all.at(std::ranges::find(all, tenant, &TenantStats::name) - all.begin()).tiers.at(tier);
  }

  /// How many blocks each tenant has, the default first.
  std::vector<uint64_t> Blocks(size_t tier = 0) {
    std::vector<uint64_t> blocks;
    for (const TenantStats& tenant : session_->GetStats().tenants) {
      blocks.push_back(tenant.tiers.at(tier).blocks);
    }
    return blocks;
  }
};

}  // namespace kvtier
