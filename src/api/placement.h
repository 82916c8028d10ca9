#pragma once

#include <memory>
#include <span>

#include "base/error.h"
#include "gpu/gpu.h"
#include "pool/backend.h"

namespace kvtier {

/// Where a get's or a put's buffers are, and the GPU work that the call must follow.
class Placement {
 public:
  /// Call it on the caller's thread, since it marks the caller's stream.
  static Result<Placement> Of(const BufferList& buffers);

  /// Runs `call`, which takes Buffers and a deadline, once the stream has reached the mark. That
  /// wait is the engine's own doing, so it moves the deadline, up to the limit of a flush.
  template <typename Call>
  Statuses Run(const Backend& backend, const BufferList& buffers, Deadline deadline,
               Call call) const {
    if (fence_) {
      const TimePoint start = Now();
      const Status reached =
          start < deadline ? fence_->Await(backend.deadlines().Flush()) : Status::kTimeout;
      if (reached != Status::kOk)
        return Statuses(buffers.size(), reached);  // NOLINT(*-braced-init-list)
      deadline += Now() - start;
    }
    return call(Buffers(buffers, gpu_), deadline);
  }

 private:
  Gpu* gpu_ = nullptr;
  std::shared_ptr<StreamFence> fence_;
};

inline Result<Placement> Placement::Of(const BufferList& buffers) {
  Placement placement;
  if (buffers.kind() == MemoryKind::kHost) return placement;
  const Result<Gpu*> gpu = LocateBuffers(buffers);
  KVTIER_TRY(gpu);
  placement.gpu_ = *gpu;
  if (placement.gpu_ == nullptr) return placement;
  auto fence = StreamFence::Record(*placement.gpu_, buffers.stream());
  KVTIER_TRY(fence);
  placement.fence_ = *std::move(fence);
  return placement;
}

}  // namespace kvtier
