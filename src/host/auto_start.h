#pragma once

#include <filesystem>

#include "kvtier/config.h"

namespace kvtier {

/// Starts `kvtier serve` for a config, as nobody's child, with its messages going to `log`. If the
/// pool has an owner by then, that process exits again. Fails with kConfig if it cannot be run, or
/// refuses its arguments.
Result<> StartServer(Config config, const std::filesystem::path& log);

}  // namespace kvtier
