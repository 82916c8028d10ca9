#pragma once

#include <string>
#include <vector>

#include "cli/bench/driver.h"

namespace kvtier {

/// Runs `kvtier` with the arguments after its name, and returns the exit status: 0, 1 for a failed
/// run, 2 for bad usage, or 128 plus the signal that stopped it. `python_driver` serves
/// `bench --api python`.
int RunCommand(std::vector<std::string> arguments, bench::Driver* python_driver = nullptr);

}  // namespace kvtier
