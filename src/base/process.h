#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"

namespace kvtier {

/// A file with no path, to be read from its start.
Result<Descriptor> MemoryFile(const char* name, std::string_view contents);

/// Runs a program, which is looked for in PATH, with none of the engine's descriptors, signal
/// settings or terminal. It leads a process group of its own. The caller must wait for it.
Result<pid_t> Spawn(const std::vector<std::string>& command, const Descriptor& input,
                    const Descriptor& output, const Descriptor& errors);

}  // namespace kvtier
