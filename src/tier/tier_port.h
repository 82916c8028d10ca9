#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "base/descriptor.h"
#include "base/mapping.h"
#include "tier/disk_path.h"
#include "tier/memory_path.h"

namespace kvtier {

/// The media of a tier that another process keeps the books of. That process hands out leases, and
/// this one moves their bytes, with the code that the tier itself would use. Thread-safe.
class TierPort {
 public:
  /// `descriptors` are those that came with the layout.
  static Result<std::unique_ptr<TierPort>> Open(const TierLayout& layout,
                                                std::vector<Descriptor> descriptors,
                                                std::shared_ptr<WorkerPool> workers,
                                                std::chrono::nanoseconds stall);

  /// Whether a lease, which came from outside, lies within the tier and fits this block's header.
  [[nodiscard]] bool Holds(const Lease& lease, const BlockInfo& block) const;
  void Read(std::span<ReadOp* const> ops, Deadline deadline);
  /// For a tier in memory.
  void Write(std::span<WriteOp* const> ops) { WriteToMemory(memory_, ops, *workers_); }
  /// Empty unless the tier is in host memory and has that range.
  [[nodiscard]] std::span<std::byte> HostBytes(Extent extent) const;

  /// The requests to drives since this was last called.
  uint64_t TakeDeviceReads();

 private:
  TierPort() = default;

  uint64_t size_bytes_ = 0;
  std::shared_ptr<WorkerPool> workers_;
  Volumes volumes_;
  Mapping header_arena_;
  TierMemory memory_;
  std::unique_ptr<DiskPath> disk_;
  std::atomic<uint64_t> reads_taken_ = 0;
};

}  // namespace kvtier
