#include "tier/memory_path.h"

#include <algorithm>
#include <atomic>

#include "base/stage_timer.h"
#include "tier/gpu_batch.h"

namespace kvtier {
namespace {

/// Below this, waking a worker costs more than it saves.
constexpr uint64_t kParallelBytes = 256 * kKiB;
/// A read of less stays in the cache for its caller, who is about to use it.
constexpr uint64_t kStreamingReadBytes = 512 * kKiB;
constexpr uint64_t kMaxTaskBytes = 2 * kMiB;
/// The work around a block's copy, in bytes that could have been copied meanwhile.
constexpr uint64_t kBlockCostBytes = kKiB;

/// A place in a batch.
struct Cursor {
  size_t op;
  uint64_t chunk;
};

/// Calls `copy` with every op and a run of its chunks, in parallel. Tasks shrink towards the end of
/// the batch, so that the threads finish together.
template <typename Op, typename Copy>
void ForEachRun(std::span<Op* const> ops, WorkerPool& workers, Copy copy) {
  uint64_t left = 0;
  for (const Op* op : ops) left += op->block.size + kBlockCostBytes;
  std::vector<Cursor> cuts;
  cuts.reserve(64);
  cuts.push_back({0, 0});
  if (left < kParallelBytes || workers.threads() == 1) cuts.push_back({ops.size(), 0});
  for (Cursor at = cuts.back(); at.op < ops.size(); cuts.push_back(at)) {
    const uint64_t goal =
        std::clamp(left / (uint64_t{2} * workers.threads()), kChunkBytes / 2, kMaxTaskBytes);
    for (uint64_t bytes = 0; bytes < goal && at.op < ops.size();) {
      const uint64_t rest = ops[at.op]->block.size - at.chunk * kChunkBytes;
      const uint64_t chunks = ChunkCount(goal - bytes);
      const bool ends = chunks * kChunkBytes >= rest;
      const uint64_t taken = ends ? rest + kBlockCostBytes : chunks * kChunkBytes;
      at = ends ? Cursor{at.op + 1, 0} : Cursor{at.op, at.chunk + chunks};
      bytes += taken;
      left -= taken;
    }
  }
  workers.ParallelFor(cuts.size() - 1, [&](size_t task) {
    std::vector<Piece> mapped;
    const Cursor end = cuts[task + 1];
    for (Cursor at = cuts[task]; at.op < end.op || (at.op == end.op && at.chunk < end.chunk);
         at = {at.op + 1, 0}) {
      Op& op = *ops[at.op];
      copy(op, at.chunk, at.op == end.op ? end.chunk : ChunkCount(op.block.size), mapped);
    }
    FinishStreaming();
  });
}

/// A batch's blocks as they lie in the tier.
template <typename Op>
BufferList MapBlocks(TierMemory memory, std::span<Op* const> ops) {
  BufferList blocks;
  blocks.Reserve(ops.size(), ops.size());
  std::vector<Piece> mapped;
  for (const Op* op : ops) {
    MapBlock(memory, op->lease, mapped);
    blocks.StartBlock();
    for (const Piece& piece : mapped) blocks.Append(piece.data, piece.size);
  }
  return blocks;
}

bool Skips(const ReadOp& op, uint64_t chunk) {
  return op.ranged && BytesIn(op.into, ChunkRange(chunk, op.block.size)) == 0;
}

void ReadWithGpu(TierMemory memory, std::span<ReadOp* const> ops) {
  const BufferList blocks = MapBlocks(memory, ops);
  GpuBatch batch(ops.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    batch.Add({.to = ops[i]->into, .from = blocks[i], .ranged = ops[i]->ranged});
  }
  const bool copied = batch.Run(ops.front()->gpu, memory.gpu);
  for (size_t i = 0; i < ops.size(); ++i) {
    ReadOp& op = *ops[i];
    const auto header = HeaderIn(memory, op.lease);
    bool intact = copied && HeaderMatches(header, op.block);
    for (uint64_t chunk = 0; intact && chunk < batch.crcs(i).size(); ++chunk) {
      intact = Skips(op, chunk) || batch.crcs(i)[chunk] == ChunkCrc(header, chunk);
    }
    if (!intact) op.status = copied ? Status::kCorrupt : Status::kRejected;
  }
}

/// Either every op has a source, or none has.
void WriteWithGpu(TierMemory memory, std::span<WriteOp* const> ops) {
  if (ops.empty()) return;
  const bool in_place = ops.front()->from.empty();
  const BufferList blocks = MapBlocks(memory, ops);
  GpuBatch batch(ops.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    batch.Add(in_place ? GpuCopy{.from = blocks[i]}
                       : GpuCopy{.to = blocks[i], .from = ops[i]->from});
  }
  const bool copied =
      in_place ? batch.Run(nullptr, memory.gpu) : batch.Run(memory.gpu, ops.front()->gpu);
  for (size_t i = 0; i < ops.size(); ++i) {
    if (!copied) ops[i]->state = WriteState::kFailed;
    if (!copied || ops[i]->sealed) continue;
    for (uint64_t chunk = 0; chunk < batch.crcs(i).size(); ++chunk) {
      SetChunkCrc(HeaderIn(memory, ops[i]->lease), chunk, batch.crcs(i)[chunk]);
    }
  }
}

}  // namespace

void MapBlock(TierMemory memory, const Lease& lease, std::vector<Piece>& pieces) {
  pieces.clear();
  uint64_t offset = 0;
  lease.location.extents.ForEachIn(0, lease.size, [&](Extent extent) {
    pieces.push_back({memory.payloads + extent.offset, extent.size, offset});
    offset += extent.size;
  });
}

void ReadFromMemory(TierMemory memory, std::span<ReadOp* const> ops, WorkerPool& workers) {
  const StageTimer stage(Stage::kChecksum);
  uint64_t total = 0;
  for (ReadOp* op : ops) {
    op->status = Status::kOk;
    total += op->ranged ? BytesIn(op->into, {0, op->block.size}) : op->block.size;
  }
  if (!ops.empty() && (memory.gpu != nullptr || ops.front()->gpu != nullptr)) {
    return ReadWithGpu(memory, ops);
  }
  const CopyMode mode = total >= kStreamingReadBytes ? CopyMode::kStreaming : CopyMode::kCached;
  ForEachRun(ops, workers, [&](ReadOp& op, uint64_t first, uint64_t end, auto& mapped) {
    const auto header = HeaderIn(memory, op.lease);
    // The header is as cold as the payload, so it is fetched now and checked after the copy.
    for (size_t at = 0; at < std::min<size_t>(header.size(), 512); at += 64) {
      __builtin_prefetch(header.data() + at);
    }
    MapBlock(memory, op.lease, mapped);
    bool intact = true;
    for (uint64_t chunk = first; chunk < end; ++chunk) {
      if (Skips(op, chunk)) continue;
      const uint64_t crc = CopyRange(op.into, mapped, ChunkRange(chunk, op.block.size), mode);
      intact &= crc == ChunkCrc(header, chunk);
    }
    if (!intact || (first == 0 && !HeaderMatches(header, op.block))) {
      std::atomic_ref(op.status).store(Status::kCorrupt, std::memory_order_relaxed);
    }
  });
}

void WriteToMemory(TierMemory memory, std::span<WriteOp* const> ops, WorkerPool& workers) {
  const StageTimer stage(Stage::kChecksum);
  const auto by_gpu = [&](const WriteOp& op) {
    return memory.gpu != nullptr || (op.gpu != nullptr && !op.from.empty());
  };
  // A block of one chunk has one writer, who makes its header too. Others may have several.
  const auto shared = [&](const WriteOp& op) { return op.block.size > kChunkBytes || by_gpu(op); };
  std::vector<WriteOp*> copies;
  std::vector<WriteOp*> gpu_copies;
  std::vector<WriteOp*> gpu_in_place;
  copies.reserve(ops.size());
  for (WriteOp* op : ops) {
    if (op->sealed) {
      std::ranges::copy(op->header, HeaderIn(memory, op->lease).begin());
    } else if (shared(*op)) {
      StartHeader(HeaderIn(memory, op->lease), op->block, op->parent);
    }
    op->state = WriteState::kWritten;
    if (op->sealed && op->from.empty()) continue;
    (!by_gpu(*op) ? copies : op->from.empty() ? gpu_in_place : gpu_copies).push_back(op);
  }
  WriteWithGpu(memory, gpu_copies);
  WriteWithGpu(memory, gpu_in_place);
  ForEachRun<WriteOp>(
      copies, workers, [&](WriteOp& op, uint64_t first, uint64_t end, auto& mapped) {
        const auto header = HeaderIn(memory, op.lease);
        const bool own_header = !op.sealed && !shared(op);
        if (own_header) StartHeader(header, op.block, op.parent);
        MapBlock(memory, op.lease, mapped);
        for (uint64_t chunk = first; chunk < end; ++chunk) {
          const Range range = ChunkRange(chunk, op.block.size);
          const uint64_t crc = op.from.empty()
                                   ? CopyRange({}, mapped, range, CopyMode::kCached)
                                   : CopyRange(mapped, op.from, range, CopyMode::kStreaming);
          if (!op.sealed) SetChunkCrc(header, chunk, crc);
        }
        if (own_header) SealWithCrc(header);
      });
  for (WriteOp* op : ops) {
    if (!op->sealed && shared(*op)) SealWithCrc(HeaderIn(memory, op->lease));
  }
}

}  // namespace kvtier
