#pragma once

#include <vector>

#include "kvtier/config.h"
#include "kvtier/status.h"
#include "tier/shares.h"

namespace kvtier {

/// A tier that the tenants do not name is the fallback. It is divided like the first disk tier.
std::vector<Quota> QuotasOn(const TierConfig& tier, const Config& config);

Result<> CheckTenantTags(const Config& config);

}  // namespace kvtier
