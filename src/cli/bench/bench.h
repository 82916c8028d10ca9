#pragma once

#include "cli/bench/driver.h"
#include "cli/bench/plan.h"

namespace kvtier::bench {

/// Measures every cell and prints the report. It stops at the first failure, after which a table
/// still shows the cells that finished, and JSON is not printed.
Result<> RunBench(const Plan& plan, Driver& driver);

}  // namespace kvtier::bench
