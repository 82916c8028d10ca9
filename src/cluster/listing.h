#pragma once

#include <span>
#include <string>

#include "cluster/coordinator.h"

// What `kvtier nodes` prints.

namespace kvtier::cluster {

std::string NodesAsTable(std::span<const NodeRecord> nodes);
std::string NodesAsJson(std::span<const NodeRecord> nodes);

}  // namespace kvtier::cluster
