#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "config/environment.h"
#include "kvtier/config.h"

namespace kvtier::config {

/// Looks before it reads, since a FIFO could block and a device could never end. `title` names the
/// file in a Problem.
std::string ReadConfigFile(const std::filesystem::path& file, std::string_view title);

/// Reads YAML into a valid Config with its defaults filled in. Relative paths start at `folder`,
/// which itself starts at the working directory. Throws a Problem.
Config ReadConfig(std::string_view text, const std::filesystem::path& folder,
                  const Environment& environment);

}  // namespace kvtier::config
