#pragma once

#include "cli/arguments.h"

// The subcommands that only the program has. The Python module for benchmarks leaves them out.

namespace kvtier {

void AddServe(CLI::App& parent);

void AddMaster(CLI::App& parent);
void AddNodes(CLI::App& parent);

void AddEngineConfig(CLI::App& parent);
void AddReplay(CLI::App& parent);
void AddPlan(CLI::App& parent);

/// doctor, config, namespaces, clear, tier, bypass, fsck and format.
void AddAdminCommands(CLI::App& parent);

}  // namespace kvtier
