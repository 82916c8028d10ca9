#pragma once

#include <filesystem>
#include <string_view>

#include "config/environment.h"
#include "kvtier/config.h"

namespace kvtier::config {

/// Reads YAML into a valid Config with its defaults filled in. Relative paths start at `folder`,
/// which itself starts at the working directory. Throws a Problem.
Config ReadConfig(std::string_view text, const std::filesystem::path& folder,
                  const Environment& environment);

}  // namespace kvtier::config
