#include "device/gpu_device.h"

#include "base/error.h"

namespace kvtier {

Result<std::unique_ptr<Device>> OpenGpuDevice(uint64_t /*size_bytes*/,
                                              const TierConfig& /*config*/) {
  return Fail(ErrorCode::kUnavailable, "this build cannot reach GPU memory");
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
Result<std::unique_ptr<Device>> AttachGpuDevice(uint64_t size_bytes,
                                                std::vector<Descriptor> /*descriptors*/) {
  return OpenGpuDevice(size_bytes, {});
}

}  // namespace kvtier
