#pragma once

#include <string>

#include "kvtier/stats.h"

// What `kvtier status` prints.

namespace kvtier::telemetry {

/// Everything in it that came from the owner is Printable().
std::string StatusText(const Stats& stats);

/// One line: the stats, with the verdict as one more field.
std::string StatusJson(const Stats& stats);

}  // namespace kvtier::telemetry
