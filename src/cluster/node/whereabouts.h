#pragma once

#include <string>

#include "kvtier/config.h"

// What a node's config leaves to the machine.

namespace kvtier::cluster {

/// The same for each run of one pool, and different for two pools of one host.
std::string NodeIdOf(const Config& config);

/// The host that peers are to dial. It sends nothing, but may have to resolve the master's name.
Result<std::string> AddressOf(const ClusterConfig& cluster);

}  // namespace kvtier::cluster
