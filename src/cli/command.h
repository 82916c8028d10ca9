#pragma once

#include <string>
#include <vector>

#include "cli/bench/driver.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}  // namespace CLI

namespace kvtier {

/// Runs `kvtier` with the arguments after its name, and returns the exit status: 0, 1 for a failed
/// run, 2 for bad usage, or 128 plus the signal that stopped it. `python_driver` serves
/// `bench --api python`, and `add_commands` adds the subcommands other than `bench`.
int RunCommand(std::vector<std::string> arguments, bench::Driver* python_driver,
               void (*add_commands)(CLI::App&) = nullptr);

}  // namespace kvtier
