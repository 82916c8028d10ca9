#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "base/descriptor.h"
#include "device/device.h"

namespace kvtier {

/// Locks `file`. The writes of a process that was killed can outlive it, and would land in this
/// one's blocks. They keep its descriptors open, and so its lock.
Result<> AwaitDeadWriters(const Descriptor& file, const std::filesystem::path& path);

/// One sparse file, created if it is missing. It does without O_DIRECT and fallocate where the
/// filesystem lacks them.
Result<std::unique_ptr<Device>> OpenFileDevice(const std::filesystem::path& path, bool direct_io);

/// Reads through what another process's Device::Share() gave.
Result<std::unique_ptr<Device>> AttachFileDevice(std::vector<Descriptor> descriptors);

}  // namespace kvtier
