#pragma once

#include "config/source.h"
#include "kvtier/config.h"

namespace kvtier::config {

/// Sets `config.cluster`, and gives a pool that has no directory a socket. The rest must be read.
void ReadCluster(const Section& section, Config& config, Source& source);

}  // namespace kvtier::config
