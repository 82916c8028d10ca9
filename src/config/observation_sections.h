#pragma once

#include "config/source.h"
#include "kvtier/config.h"

namespace kvtier::config {

/// Reads the telemetry and recording sections of `top`.
void ReadObservation(const Section& top, Config& config, Source& source);

}  // namespace kvtier::config
