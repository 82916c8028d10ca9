#pragma once

#include <memory>

#include "kvtier/config.h"

namespace kvtier {

class Owner;

/// An Owner::Watcher that serves the pool's telemetry, if the config asks for that. Whatever goes
/// wrong is only logged.
std::shared_ptr<void> ServeTelemetry(const Config& config, Owner& owner);

}  // namespace kvtier
