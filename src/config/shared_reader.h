#pragma once

#include "config/source.h"
#include "config/value.h"
#include "kvtier/config.h"

namespace kvtier::config {

/// Reads the keys that only nfs, ontap or s3 tiers have, as `tier.type` says.
void ReadSharedKeys(const Section& section, Source& source, TierConfig& tier);

}  // namespace kvtier::config
