#pragma once

#include <string>

#include "telemetry/history.h"
#include "telemetry/snapshot.h"

// The bodies of the JSON API.

namespace kvtier::telemetry {

std::string FormatStats(const Snapshot& snapshot);

/// All that the dashboard shows. A master's is of its nodes added up.
std::string FormatOverview(const Snapshot& snapshot, const History& history);

}  // namespace kvtier::telemetry
