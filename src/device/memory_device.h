#pragma once

#include <memory>

#include "base/descriptor.h"
#include "device/device.h"
#include "kvtier/config.h"

namespace kvtier {

/// DRAM. It is ready at once, whatever its size: a thread faults pages in ahead of their use.
/// Only if it is `shareable` may other processes reach it.
Result<std::unique_ptr<Device>> OpenMemoryDevice(uint64_t size_bytes, const TierConfig& config,
                                                 bool shareable);

/// Maps what another process's Device::Share() gave.
Result<std::unique_ptr<Device>> AttachMemoryDevice(uint64_t size_bytes, Descriptor file);

}  // namespace kvtier
