#pragma once

#include <memory>
#include <vector>

#include "base/descriptor.h"
#include "device/device.h"
#include "kvtier/config.h"

namespace kvtier {

/// The memory of the GPUs in `config.devices`, in equal parts, as one run of addresses. Fails with
/// kConfig for a GPU that does not exist.
Result<std::unique_ptr<Device>> OpenGpuDevice(uint64_t size_bytes, const TierConfig& config);

/// Maps what another process's Device::Share() gave, for the same `size_bytes`.
Result<std::unique_ptr<Device>> AttachGpuDevice(uint64_t size_bytes,
                                                std::vector<Descriptor> descriptors);

}  // namespace kvtier
