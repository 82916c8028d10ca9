#pragma once

#include <mutex>
#include <span>

#include "tier/tier.h"
#include "tier/transfer.h"

namespace kvtier {

/// Turns batches of leased blocks into transfers, and verifies what comes back. Thread-safe.
class DiskPath {
 public:
  /// With `page_cache`, writes go through it, and so does a read of a block that was seen before.
  DiskPath(const Volumes& volumes, const TierConfig& config, bool page_cache, uint32_t threads,
           std::chrono::nanoseconds stall);

  /// Sets each op's status, and its header if that is kOk.
  void Read(std::span<ReadOp* const> ops, Deadline deadline);
  /// Takes each op from kReserved to kWritten, with a sealed header, or to kTimeout or kFailed.
  void Write(std::span<WriteOp* const> ops, Deadline deadline);
  /// Overwrites the frames of leased blocks.
  Result<> MarkRemoved(std::span<Lease* const> leases, Deadline deadline);

  [[nodiscard]] const TransferEngine& engine() const { return engine_; }

 private:
  void ReadOnce(std::span<ReadOp* const> ops, Deadline deadline, bool in_place);

  const Volumes& volumes_;
  const bool page_cache_;
  const bool shares_through_cache_;
  /// Whether writes, and so all transfers of frames that are being changed, use the page cache.
  const bool cached_writes_;
  /// Frames share pages, so only one caller at a time may rewrite any.
  std::mutex rewrite_mutex_;
  TransferEngine engine_;
};

}  // namespace kvtier
