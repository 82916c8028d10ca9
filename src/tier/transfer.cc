#include "tier/transfer.h"

#include <algorithm>

#include "tier/transfer_lane.h"
#include "tier/transfer_plan.h"

namespace kvtier {
namespace {

constexpr uint32_t kMaxDepth = 256;
constexpr size_t kMaxIdleLanes = 16;
/// A job gets one more thread for each this many bytes.
constexpr uint64_t kLaneBytes = 4 * kMiB;
/// Buffered writes to one file take turns, so more threads would only queue for its lock.
constexpr uint32_t kBufferedWriteDepth = 2;

}  // namespace

TransferEngine::TransferEngine(const Volumes& volumes, const TierConfig& config, uint32_t threads,
                               std::chrono::nanoseconds stall)
    : volumes_(volumes),
      depth_(std::min(config.queue_depth * static_cast<uint32_t>(volumes.size()), kMaxDepth)),
      stall_(stall),
      uses_io_uring_(
          config.io_engine == IoEngine::kAuto &&
          std::ranges::all_of(
              volumes, [](const auto& volume) { return volume->device->descriptor(false) >= 0; })),
      workers_("kvtier-disk", threads, {}) {
  idle_lanes_.reserve(kMaxIdleLanes);
  idle_lanes_.push_back(TakeLane());
  uses_io_uring_ = idle_lanes_.back()->has_io_uring();
}

TransferEngine::~TransferEngine() = default;

std::unique_ptr<TransferLane> TransferEngine::TakeLane() {
  std::unique_lock lock(mutex_);
  if (idle_lanes_.empty()) {
    lock.unlock();
    return std::make_unique<TransferLane>(volumes_, depth_, uses_io_uring_, stall_);
  }
  auto lane = std::move(idle_lanes_.back());
  idle_lanes_.pop_back();
  return lane;
}

void TransferEngine::Run(TransferJob& job) {
  if (job.parts.empty()) return;
  TransferPlan plan(job);
  auto lanes = static_cast<uint32_t>(
      std::clamp<uint64_t>(plan.total_bytes / kLaneBytes, 1, std::min(workers_.threads(), depth_)));
  uint32_t depth = depth_ / lanes;
  if (job.kind == IoKind::kWrite && job.parts.front().cached) {
    lanes = 1;
    depth = std::min(depth_, kBufferedWriteDepth * static_cast<uint32_t>(volumes_.size()));
  }
  workers_.ParallelFor(lanes, [&](size_t) {
    auto lane = TakeLane();
    (job.kind == IoKind::kRead ? reads_ : writes_).Add(lane->Run(plan, depth));
    const std::scoped_lock lock(mutex_);
    if (idle_lanes_.size() < kMaxIdleLanes) idle_lanes_.push_back(std::move(lane));
  });
}

}  // namespace kvtier
