#pragma once

#include <filesystem>
#include <memory>

#include "device/device.h"

namespace kvtier {

/// One sparse file, created if it is missing. It does without O_DIRECT and fallocate where the
/// filesystem lacks them.
Result<std::unique_ptr<Device>> OpenFileDevice(const std::filesystem::path& path, bool direct_io);

}  // namespace kvtier
