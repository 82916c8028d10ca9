#pragma once

#include <filesystem>
#include <memory>

#include "device/device.h"

namespace kvtier {

enum class RawAccess : uint8_t {
  kRead,
  /// Read and write, while the kernel keeps mounts and other claims out.
  kClaim,
};

/// A block device, or an NVMe namespace's character device. Every transfer bypasses the page cache,
/// and so must be aligned. Fails with kUnavailable if it cannot be claimed.
Result<std::unique_ptr<Device>> OpenRawDevice(const std::filesystem::path& path, RawAccess access);

}  // namespace kvtier
