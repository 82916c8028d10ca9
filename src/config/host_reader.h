#pragma once

#include "config/source.h"
#include "config/value.h"
#include "kvtier/config.h"

namespace kvtier::config {

/// Reads the `host` section of a config whose tiers are in `config` already. Throws a Problem.
HostConfig ReadHost(const Section& section, const Config& config, Source& source);

}  // namespace kvtier::config
