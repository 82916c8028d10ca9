#pragma once

#include <memory>

#include "device/device.h"
#include "kvtier/config.h"

namespace kvtier {

/// DRAM. It is ready at once, whatever its size: a thread faults pages in ahead of their use.
Result<std::unique_ptr<Device>> OpenMemoryDevice(uint64_t size_bytes, const TierConfig& config);

}  // namespace kvtier
