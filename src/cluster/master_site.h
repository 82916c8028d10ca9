#pragma once

#include <memory>

#include "cluster/master/master.h"
#include "telemetry/site.h"

namespace kvtier::cluster {

/// Serves a master's own counters, and those that its nodes send. The master must outlive it.
Result<std::unique_ptr<telemetry::Site>> OpenMasterSite(const TelemetryConfig& config,
                                                        Master& master,
                                                        const MasterOptions& options);

}  // namespace kvtier::cluster
