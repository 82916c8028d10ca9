#pragma once

#include <string_view>

#include "config/source.h"
#include "config/value.h"
#include "kvtier/config.h"

// The keys of a disk tier whose drives are devices: raw, state_dir and spdk.

namespace kvtier::config {

/// The tier's paths must have been read.
void ReadRawKeys(const Section& section, Source& source, TierConfig& tier);

void CheckRawKeys(const TierConfig& tier, std::string_view section);
/// SPDK can be started only once in a process.
void CheckOneSpdkTier(const Config& config);

}  // namespace kvtier::config
