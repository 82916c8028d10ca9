#pragma once

#include <span>
#include <vector>

#include "base/worker_pool.h"
#include "tier/tier.h"

// How blocks move in and out of a mapped device. These need only its address and the leases, and
// no lock.

namespace kvtier {

/// Replaces `pieces` with the block's memory.
void MapBlock(std::byte* base, const Lease& lease, std::vector<Piece>& pieces);

inline std::span<const std::byte> HeaderInMemory(const Lease& lease) {
  return {lease.location.header_in_memory(), lease.location.header_bytes};
}

/// Sets each op's status to kOk or kCorrupt.
void ReadFromMemory(std::byte* base, std::span<ReadOp* const> ops, WorkerPool& workers);

/// Takes each op from kReserved to kWritten, with a sealed header.
void WriteToMemory(std::byte* base, std::span<WriteOp* const> ops, WorkerPool& workers);

}  // namespace kvtier
