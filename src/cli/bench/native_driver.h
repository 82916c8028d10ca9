#pragma once

#include <memory>

#include "cli/bench/driver.h"

namespace kvtier::bench {

/// The driver that calls kvtier::Store.
std::unique_ptr<Driver> MakeNativeDriver();

}  // namespace kvtier::bench
