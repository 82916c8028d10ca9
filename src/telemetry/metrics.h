#pragma once

#include <string>

#include "telemetry/snapshot.h"

namespace kvtier::telemetry {

/// In Prometheus's text format. A master's nodes have the labels `node`, and `tag_NAME` for each
/// tag.
std::string FormatMetrics(const Snapshot& snapshot);

}  // namespace kvtier::telemetry
