#pragma once

#include <span>
#include <vector>

#include "base/worker_pool.h"
#include "tier/tier.h"

// How blocks move in and out of a mapped device. These need only its addresses and the leases, and
// no lock.

namespace kvtier {

/// What the offsets in a memory tier's leases count from. Headers are kept apart, so that they do
/// not spoil the payloads' alignment.
struct TierMemory {
  std::byte* payloads = nullptr;
  std::byte* headers = nullptr;
  Gpu* gpu = nullptr;  ///< Where the payloads are. Headers are always in host memory.
};

/// Replaces `pieces` with the block's memory.
void MapBlock(TierMemory memory, const Lease& lease, std::vector<Piece>& pieces);

inline std::span<std::byte> HeaderIn(TierMemory memory, const Lease& lease) {
  return {memory.headers + lease.location.header_at, lease.location.header_bytes};
}

/// Sets each op's status to kOk or kCorrupt, or to kRejected if a GPU fails.
void ReadFromMemory(TierMemory memory, std::span<ReadOp* const> ops, WorkerPool& workers);

/// Takes each op from kReserved to kWritten, with a sealed header, or to kFailed if a GPU fails.
void WriteToMemory(TierMemory memory, std::span<WriteOp* const> ops, WorkerPool& workers);

}  // namespace kvtier
