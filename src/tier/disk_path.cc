#include "tier/disk_path.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "base/error.h"
#include "tier/disk_format.h"
#include "tier/gpu_batch.h"

namespace kvtier {
namespace {

/// A job whose parts are the chunks of a batch of blocks, and then the pages of their frames.
class BlockJob {
 public:
  /// What one part is for: a chunk of op `op`, or the frames of ops [op, op + count).
  struct Purpose {
    size_t op;
    size_t count;
    std::optional<uint64_t> crc{};  ///< Of what was read and delivered.
    bool handled = false;
  };
  /// A chunk on its way between host memory and a GPU.
  struct HeldChunk {
    Purpose* purpose;
    const Part* part;
    Pieces memory;
  };

  BlockJob(IoKind kind, Deadline deadline) : job_{.kind = kind, .deadline = deadline} {}

  void AddChunk(size_t op, const Location& location, Range range, Pieces in_place, bool cached) {
    job_.parts.push_back({&location.extents, range, in_place, location.volume, cached});
    purposes_.push_back({op, 1});
    chunks_ = purposes_.size();
  }

  /// Call it for each op in turn, after all chunks.
  void AddFrame(size_t op, const Location& location, bool cached) {
    const Extent pages = location.header_pages();
    if (purposes_.size() > chunks_ && job_.parts.back().volume == location.volume &&
        frame_pages_.back().all().front() == pages) {
      ++purposes_.back().count;
      return;
    }
    job_.parts.push_back(
        {&frame_pages_.emplace_back(pages), {0, pages.size}, {}, location.volume, cached});
    purposes_.push_back({op, 1});
  }

  /// `chunk` takes a Purpose, its Part and its memory. `frames` takes a Purpose and its pages.
  /// With `on_gpu`, `gpu_chunks` stands in for `chunk`, and takes several HeldChunks at once.
  template <typename Chunk, typename GpuChunks, typename Frames>
  void Run(TransferEngine& engine, bool on_gpu, Chunk chunk, GpuChunks gpu_chunks, Frames frames) {
    if (job_.kind == IoKind::kWrite) job_.barrier = chunks_;
    job_.handle = [&](size_t i, Pieces memory) {
      if (i < chunks_) {
        chunk(purposes_[i], job_.parts[i], memory);
      } else {
        frames(purposes_[i], std::span(memory.front().data, memory.front().size));
      }
      purposes_[i].handled = true;
    };
    if (on_gpu) {
      job_.handle_on_gpu = [&](std::span<const HeldPart> parts) {
        std::vector<HeldChunk> held;
        held.reserve(parts.size());
        for (const HeldPart& part : parts) {
          if (part.index < chunks_) {
            held.push_back({&purposes_[part.index], &job_.parts[part.index], part.memory()});
          } else {
            job_.handle(part.index, part.memory());
          }
        }
        gpu_chunks(held);
        for (const HeldChunk& each : held) each.purpose->handled = true;
      };
    }
    engine.Run(job_);
  }

  /// Calls `visit` with the index of an op and the status, for each part of it that failed.
  template <typename Visit>
  void ForEachFailure(Visit visit) const {
    for (size_t i = 0; i < purposes_.size(); ++i) {
      if (job_.parts[i].status == Status::kOk) continue;
      for (size_t j = 0; j < purposes_[i].count; ++j) {
        visit(purposes_[i].op + j, job_.parts[i].status);
      }
    }
  }

  /// Calls `visit` with the Purpose and the number of each chunk.
  template <typename Visit>
  void ForEachChunk(Visit visit) const {
    for (size_t i = 0; i < chunks_; ++i)
      visit(purposes_[i], job_.parts[i].range.begin / kChunkBytes);
  }

 private:
  TransferJob job_;
  std::vector<Purpose> purposes_;
  size_t chunks_ = 0;
  std::deque<Extents> frame_pages_;
};

std::span<std::byte> FrameIn(std::span<std::byte> pages, const Location& location) {
  const auto rest = pages.subspan(location.header_at % kPageBytes);
  return rest.first(std::min<size_t>(rest.size(), location.header_bytes));
}

/// Gives a chunk that has been read to whoever wants it, and returns its CRC.
uint64_t Deliver(const ReadOp& op, const Part& part, Pieces memory) {
  const bool staged = part.in_place.empty();
  if (op.mirror.empty()) {
    return CopyRange(staged ? op.into : Pieces(), memory, part.range, CopyMode::kStreaming);
  }
  if (staged && !op.into.empty()) CopyRange(op.mirror, memory, part.range, CopyMode::kStreaming);
  const Pieces to = staged && op.into.empty() ? op.mirror : op.into;
  return CopyRange(to, memory, part.range, CopyMode::kStreaming);
}

/// The same for buffers on a GPU, which also makes the CRCs. False if it fails.
bool DeliverToGpu(std::span<ReadOp* const> ops, std::span<const BlockJob::HeldChunk> chunks) {
  GpuBatch batch(chunks.size());
  for (const auto& [purpose, part, memory] : chunks) {
    const ReadOp& op = *ops[purpose->op];
    if (part->in_place.empty() && !op.mirror.empty()) {
      CopyRange(op.mirror, memory, part->range, CopyMode::kStreaming);
    }
    batch.Add({.to = op.into, .from = memory, .within = part->range});
  }
  FinishStreaming();
  if (!batch.Run(ops.front()->gpu, nullptr)) return false;
  for (size_t i = 0; i < chunks.size(); ++i) chunks[i].purpose->crc = batch.crcs(i).front();
  return true;
}

/// Notes the CRC of a chunk that is about to be written, unless its header has it already.
void NoteCrc(WriteOp& op, const BlockJob::Purpose& purpose, const Part& part, uint64_t crc) {
  if (!op.sealed && !purpose.handled) SetChunkCrc(op.header, part.range.begin / kChunkBytes, crc);
}

/// Stages chunks from a GPU. False if it fails.
bool GatherFromGpu(std::span<WriteOp* const> ops, std::span<const BlockJob::HeldChunk> chunks) {
  GpuBatch batch(chunks.size());
  for (const auto& [purpose, part, memory] : chunks) {
    batch.Add({.to = memory, .from = ops[purpose->op]->from, .within = part->range});
  }
  if (!batch.Run(nullptr, ops.front()->gpu)) return false;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const auto& [purpose, part, memory] = chunks[i];
    NoteCrc(*ops[purpose->op], *purpose, *part, batch.crcs(i).front());
  }
  return true;
}

void CheckFrame(ReadOp& op, std::span<std::byte> pages) {
  const Location& location = op.lease.location;
  const auto header = OpenFrame(FrameIn(pages, location), location);
  if (header && HeaderMatches(*header, op.block)) {
    op.header.assign(header->begin(), header->end());
    op.status = Status::kOk;
  } else {
    op.status = header ? Status::kCorrupt : header.error();
  }
}

}  // namespace

DiskPath::DiskPath(const Volumes& volumes, const TierConfig& config, bool page_cache,
                   uint32_t threads, std::chrono::nanoseconds stall)
    : volumes_(volumes),
      page_cache_(page_cache),
      shares_through_cache_(config.page_cache),
      cached_writes_(page_cache ||
                     std::ranges::none_of(
                         volumes, [](const auto& volume) { return volume->device->direct(); })),
      engine_(volumes, config, threads, stall) {}

void DiskPath::Read(std::span<ReadOp* const> ops, Deadline deadline) {
  ReadOnce(ops, deadline, true);
  // What was checked in place may have been overwritten there, as when a caller gives several
  // blocks one buffer. Only a check in the store's own memory condemns a block.
  std::vector<ReadOp*> suspects;
  std::ranges::copy_if(ops, std::back_inserter(suspects),
                       [](const ReadOp* op) { return op->status == Status::kCorrupt; });
  if (!suspects.empty()) ReadOnce(suspects, deadline, false);
}

void DiskPath::ReadOnce(std::span<ReadOp* const> ops, Deadline deadline, bool in_place) {
  const auto cached = [&](const ReadOp& op) {
    const Location& location = op.lease.location;
    return (page_cache_ && location.seen) ||
           (shares_through_cache_ && op.shared && op.mirror.empty()) ||
           !volumes_[location.volume]->device->direct();
  };
  BlockJob job(IoKind::kRead, deadline);
  for (size_t i = 0; i < ops.size(); ++i) {
    const ReadOp& op = *ops[i];
    const Pieces landing = op.mirror.empty() && op.gpu == nullptr ? op.into : op.mirror;
    for (uint64_t chunk = 0; chunk < ChunkCount(op.block.size); ++chunk) {
      const Range range = ChunkRange(chunk, op.block.size);
      if (op.ranged && BytesIn(op.into, range) == 0) continue;
      job.AddChunk(i, op.lease.location, range, in_place ? landing : Pieces(), cached(op));
    }
  }
  for (size_t i = 0; i < ops.size(); ++i) {
    job.AddFrame(i, ops[i]->lease.location, cached(*ops[i]));
  }
  std::atomic<bool> gpu_failed = false;
  job.Run(
      engine_, !ops.empty() && ops.front()->gpu != nullptr,
      [&](BlockJob::Purpose& purpose, const Part& part, Pieces memory) {
        purpose.crc = Deliver(*ops[purpose.op], part, memory);
      },
      [&](std::span<const BlockJob::HeldChunk> chunks) {
        if (!gpu_failed && !DeliverToGpu(ops, chunks)) gpu_failed = true;
      },
      [&](const BlockJob::Purpose& purpose, std::span<std::byte> pages) {
        for (ReadOp* op : ops.subspan(purpose.op, purpose.count)) CheckFrame(*op, pages);
      });
  job.ForEachFailure([&](size_t op, Status status) { ops[op]->status = status; });
  job.ForEachChunk([&](const BlockJob::Purpose& purpose, uint64_t chunk) {
    ReadOp& op = *ops[purpose.op];
    if (op.status == Status::kOk && purpose.crc != ChunkCrc(op.header, chunk)) {
      op.status = purpose.crc ? Status::kCorrupt : Status::kRejected;
    }
  });
}

void DiskPath::Write(std::span<WriteOp* const> ops, Deadline deadline) {
  BlockJob job(IoKind::kWrite, deadline);
  for (size_t i = 0; i < ops.size(); ++i) {
    WriteOp& op = *ops[i];
    if (!op.sealed) {
      op.header.resize(op.header_bytes);
      StartHeader(op.header, op.block, op.parent);
    }
    op.state = WriteState::kWritten;
    for (uint64_t chunk = 0; chunk < ChunkCount(op.block.size); ++chunk) {
      job.AddChunk(i, op.lease.location, ChunkRange(chunk, op.block.size),
                   op.gpu == nullptr ? op.from : Pieces(), cached_writes_);
    }
  }
  for (size_t i = 0; i < ops.size(); ++i) job.AddFrame(i, ops[i]->lease.location, cached_writes_);
  std::atomic<bool> gpu_failed = false;
  job.Run(
      engine_, !ops.empty() && ops.front()->gpu != nullptr,
      [&](const BlockJob::Purpose& purpose, const Part& part, Pieces memory) {
        WriteOp& op = *ops[purpose.op];
        const bool staged = part.in_place.empty();
        if (!staged && (op.sealed || purpose.handled)) return;
        NoteCrc(op, purpose, part,
                CopyRange(staged ? memory : Pieces(), op.from, part.range, CopyMode::kCached));
      },
      [&](std::span<const BlockJob::HeldChunk> chunks) {
        if (!gpu_failed && !GatherFromGpu(ops, chunks)) gpu_failed = true;
      },
      [&](const BlockJob::Purpose& purpose, std::span<std::byte> pages) {
        std::ranges::fill(pages, std::byte{0});
        if (gpu_failed) return;
        for (WriteOp* op : ops.subspan(purpose.op, purpose.count)) {
          if (!op->sealed) SealWithCrc(op->header);
          WriteFrame(FrameIn(pages, op->lease.location).data(), op->lease.location, op->header);
        }
      });
  job.ForEachFailure([&](size_t op, Status status) {
    ops[op]->state = status == Status::kTimeout ? WriteState::kTimeout : WriteState::kFailed;
  });
  if (!gpu_failed) return;
  for (WriteOp* op : ops) op->state = WriteState::kFailed;
}

// A page is rewritten with its other frames unchanged, so a torn write cannot harm them.
Result<> DiskPath::MarkRemoved(std::span<Lease* const> leases, Deadline deadline) {
  struct Page {
    Extents extents;
    std::vector<const Location*> removed;
    std::vector<std::byte> bytes;
  };
  std::map<std::pair<uint8_t, uint64_t>, Page> by_address;
  for (const Lease* lease : leases) {
    const Location& location = lease->location;
    by_address[{location.volume, location.header_pages().offset}].removed.push_back(&location);
  }
  TransferJob job{.kind = IoKind::kRead, .deadline = deadline};
  std::vector<Page*> pages;
  for (auto& [address, page] : by_address) {
    page.extents.Add({address.second, kPageBytes});
    job.parts.push_back({&page.extents, {0, kPageBytes}, {}, address.first, cached_writes_});
    pages.push_back(&page);
  }

  const auto lock = LockBy(rewrite_mutex_, deadline);
  if (!lock) return Fail(ErrorCode::kTimeout, "another removal is stuck on a drive");
  job.handle = [&](size_t i, Pieces memory) {
    pages[i]->bytes.assign(memory.front().data, memory.front().data + kPageBytes);
    for (const Location* location : pages[i]->removed) {
      kvtier::MarkRemoved(FrameIn(pages[i]->bytes, *location));
    }
  };
  engine_.Run(job);

  Result<> outcome;
  TransferJob rewrite{.kind = IoKind::kWrite, .deadline = deadline};
  std::vector<const Page*> changed;
  const auto check = [&](const Part& part) {
    // A frame past the end of the file is gone already.
    if (part.status == Status::kOk || part.status == Status::kCorrupt) return;
    outcome = Fail(part.status == Status::kTimeout ? ErrorCode::kTimeout : ErrorCode::kIo,
                   "cannot erase records on {}", volumes_[part.volume]->name);
  };
  for (size_t i = 0; i < pages.size(); ++i) {
    check(job.parts[i]);
    if (job.parts[i].status != Status::kOk) continue;
    rewrite.parts.push_back(job.parts[i]);
    changed.push_back(pages[i]);
  }
  rewrite.handle = [&](size_t i, Pieces memory) {
    std::ranges::copy(changed[i]->bytes, memory.front().data);
  };
  engine_.Run(rewrite);
  std::ranges::for_each(rewrite.parts, check);
  return outcome;
}

}  // namespace kvtier
