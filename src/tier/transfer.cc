#include "tier/transfer.h"

#include <algorithm>

#include "base/stage_timer.h"
#include "tier/transfer_lane.h"
#include "tier/transfer_plan.h"

namespace kvtier {
namespace {

constexpr uint32_t kMaxDepth = 256;
constexpr size_t kMaxIdleLanes = 16;
/// A job gets one more thread for each this many bytes.
constexpr uint64_t kLaneBytes = 32 * kMiB;
constexpr uint64_t kCachedLaneBytes = 512 * kKiB;
/// Buffered writes to one file take turns, so more threads would only queue for its lock.
constexpr uint32_t kBufferedWriteDepth = 4;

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
      workers_("kvtier-disk", threads, kWorkerSpin) {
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
  const StageTimer stage(Stage::kDevice);
  TransferPlan plan(job);
  const uint64_t lane_bytes = plan.cached_read ? kCachedLaneBytes : kLaneBytes;
  size_t lanes = std::clamp<uint64_t>(plan.total_bytes / lane_bytes, 1, workers_.threads());
  size_t depth = depth_;
  if (plan.cached_write) {
    lanes = 1;
    depth = std::min<size_t>(depth, kBufferedWriteDepth * volumes_.size());
  } else if (job.kind == IoKind::kRead && plan.groups.size() > 4) {
    // Some virtual drives answer only when their queue is empty. Holding the last quarter back
    // until the first answer gives them something to do while the rest is verified.
    depth = std::min(depth, plan.groups.size() * 3 / 4);
  }
  lanes = std::min(lanes, depth);
  workers_.ParallelFor(lanes, [&](size_t) {
    auto lane = TakeLane();
    (job.kind == IoKind::kRead ? reads_ : writes_).Add(lane->Run(plan, depth / lanes));
    const std::scoped_lock lock(mutex_);
    if (idle_lanes_.size() < kMaxIdleLanes) idle_lanes_.push_back(std::move(lane));
  });
  if (job.kind == IoKind::kRead) return;
  uint64_t written = 0;
  for (const Part& part : job.parts) written += part.status == Status::kOk ? PaddedBytes(part) : 0;
  written_bytes_.Add(written);
}

}  // namespace kvtier
