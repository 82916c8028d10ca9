#pragma once

#include <sys/types.h>

#include "device/raw_device.h"

namespace kvtier {

/// The character device at `path`, whose number is `number`. Any but an NVMe namespace's is refused
/// without being opened.
Result<std::unique_ptr<Device>> OpenNvmeDevice(const std::filesystem::path& path, dev_t number,
                                               RawAccess access);

}  // namespace kvtier
