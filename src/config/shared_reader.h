#pragma once

#include "config/source.h"
#include "config/value.h"
#include "kvtier/config.h"

namespace kvtier::config {

/// Reads the keys that only nfs, ontap or s3 tiers have, as `tier.type` says.
void ReadSharedKeys(const Section& section, Source& source, TierConfig& tier);

/// Empty if there is none. Disk tiers take it too.
std::filesystem::path ReadMount(const Section& section, const Source& source);

}  // namespace kvtier::config
