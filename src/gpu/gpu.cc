#include "gpu/gpu.h"

#include "base/error.h"

namespace kvtier {
namespace {

tl::unexpected<Error> FailNoGpu() {
  return Fail(ErrorCode::kInvalidArgument,
              "this build cannot reach GPU memory; copy the data to host memory first");
}

}  // namespace

Result<Gpu*> LocateBuffers(const BufferList& buffers) {
  if (buffers.kind() == MemoryKind::kGpu) return FailNoGpu();
  return nullptr;
}

Result<std::unique_ptr<StreamFence>> StreamFence::Record(Gpu& /*gpu*/, uintptr_t /*stream*/) {
  return FailNoGpu();
}

Result<> CopyWithGpu(std::span<const GpuCopy> /*copies*/, Gpu* /*to*/, Gpu* /*from*/) {
  return FailNoGpu();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
HostRegion::HostRegion(std::span<std::byte> memory, std::function<uint64_t()> /*ready_bytes*/)
    : memory_(memory) {}

HostRegion::~HostRegion() = default;

}  // namespace kvtier
