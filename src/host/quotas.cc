#include "host/quotas.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "base/error.h"
#include "tier/inventory.h"

namespace kvtier {

std::vector<Quota> QuotasOn(const TierConfig& tier, const Config& config) {
  const auto first_disk = std::ranges::find_if(
      config.tiers, [](const TierConfig& each) { return each.enabled && IsPersistent(each.type); });
  std::vector<Quota> quotas;
  uint64_t total = 0;
  for (const TenantConfig& tenant : config.host.tenants) {
    auto quota = tenant.quota_bytes.find(tier.name);
    if (quota == tenant.quota_bytes.end() && first_disk != config.tiers.end()) {
      quota = tenant.quota_bytes.find(first_disk->name);
    }
    quotas.push_back({TenantTag(tenant.name), quota == tenant.quota_bytes.end() ? 0 : quota->second,
                      tenant.borrow});
    total += quotas.back().bytes;
  }
  if (first_disk != config.tiers.end() && first_disk->capacity_bytes &&
      config.fallback_local == tier) {
    total = Limits::For(*first_disk).low_bytes;
  }
  if (const uint64_t room = Limits::For(tier).low_bytes; total > room) {
    const double scale = static_cast<double>(room) / static_cast<double>(total);
    for (Quota& quota : quotas)
      quota.bytes = static_cast<uint64_t>(static_cast<double>(quota.bytes) * scale);
  }
  return quotas;
}

Result<> CheckTenantTags(const Config& config) {
  std::map<uint32_t, std::string_view> names;
  for (const TenantConfig& tenant : config.host.tenants) {
    if (const auto [other, added] = names.emplace(TenantTag(tenant.name), tenant.name); !added) {
      return Fail(ErrorCode::kConfig, R"(tenants "{}" and "{}" hash alike; rename one)",
                  other->second, tenant.name);
    }
  }
  return {};
}

}  // namespace kvtier
