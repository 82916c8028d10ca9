#include "tier/shared/fetch.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <vector>

#include "base/error.h"
#include "block/codec.h"
#include "kvtier/store.h"
#include "tier/gpu_batch.h"

namespace kvtier {
namespace {

/// A header with the longest names, for a block of up to 16 MiB.
constexpr uint64_t kLikelyHeaderBytes = kMaxNamespaceBytes + kMaxKeyBytes + 4 * kKiB;
constexpr uint64_t kMaxObjectBytes = kMaxBlockBytes + kMiB;
constexpr uint64_t kChunksPerGpuCopy = 64;
/// Reading this much that is not wanted is cheaper than another request.
constexpr uint64_t kMaxGapChunks = 4;

tl::unexpected<Error> FailNoMemory() {
  return Fail(ErrorCode::kTimeout, "other reads held all the staging memory");
}

/// One block's read. All of it is the caller's, so steps use it only inside WithCaller().
struct Fetch {
  [[nodiscard]] bool Wants(uint64_t chunk) const {
    return !op->ranged || BytesIn(op->into, ChunkRange(chunk, op->block.size)) > 0;
  }

  FetchOp* op = nullptr;
  bool answered = false;
  Found object;
  /// Where each chunk starts in the object, and then where the last one ends.
  std::vector<uint64_t> starts;
  bool reading = false;
  std::atomic<uint64_t> chunks_left = 0;
  std::atomic<Status> failure = Status::kOk;
};

/// Verifies chunks [first, end), whose bytes start at `stored`, and gives them to the op.
Status DeliverSome(const Fetch& fetch, uint64_t first, uint64_t end, const std::byte* stored) {
  const FetchOp& op = *fetch.op;
  const bool to_gpu = op.gpu != nullptr && !op.into.empty();
  std::unique_ptr<std::byte[]> scratch;
  std::vector<Piece> for_gpu;
  for (uint64_t chunk = first; chunk < end; ++chunk) {
    if (!to_gpu && !fetch.Wants(chunk)) continue;
    const Range range = ChunkRange(chunk, op.block.size);
    const std::span bytes(stored + (fetch.starts[chunk] - fetch.starts[first]),
                          fetch.starts[chunk + 1] - fetch.starts[chunk]);
    Piece raw{const_cast<std::byte*>(bytes.data()), range.size(), range.begin};
    if (bytes.size() < range.size()) {
      if (!scratch) {
        scratch =
            std::make_unique_for_overwrite<std::byte[]>((to_gpu ? end - first : 1) * kChunkBytes);
      }
      raw.data = scratch.get() + (to_gpu ? chunk - first : 0) * kChunkBytes;
      if (!ExpandChunk(bytes, {raw.data, raw.size})) return Status::kCorrupt;
    }
    const bool both = !to_gpu && !op.into.empty() && !op.mirror.empty();
    if (both) CopyRange(op.into, {&raw, 1}, range, CopyMode::kStreaming);
    const Pieces to = to_gpu || !op.mirror.empty() ? op.mirror : op.into;
    if (CopyRange(to, {&raw, 1}, range, CopyMode::kStreaming) != ChunkCrc(op.header, chunk))
      return Status::kCorrupt;
    if (to_gpu) for_gpu.push_back(raw);
  }
  if (!to_gpu) return Status::kOk;
  GpuBatch batch(1);
  batch.Add({.to = op.into, .from = for_gpu, .within = {first * kChunkBytes, EndOf(for_gpu)}});
  return batch.Run(op.gpu, nullptr) ? Status::kOk : Status::kRejected;
}

void Deliver(Fetch& fetch, uint64_t first, uint64_t end, const std::byte* stored,
             const Errand& errand) {
  for (uint64_t at = first; at < end && errand.attended(); at += kChunksPerGpuCopy) {
    const uint64_t stop = std::min(end, at + kChunksPerGpuCopy);
    const Status status =
        DeliverSome(fetch, at, stop, stored + (fetch.starts[at] - fetch.starts[first]));
    FinishStreaming();
    if (status != Status::kOk) {
      fetch.failure = status;
      return;
    }
    fetch.chunks_left -= stop - at;
  }
}

void AddSegment(Fetch& fetch, uint64_t first, uint64_t end, Errand& parent) {
  const Range range{fetch.starts[first], fetch.starts[end]};
  fetch.chunks_left += end - first;
  parent.Add([&fetch, first, end, range, name = NameOf(fetch.op->id)](Errand& errand) -> Result<> {
    const Staging::Buffer buffer(errand.staging(), range.size(), errand.deadline());
    if (!buffer) return FailNoMemory();
    const Result<Found> read =
        errand.store().Read(name, range.begin, buffer.bytes(), errand.deadline());
    KVTIER_TRY(read);
    errand.WithCaller([&] {
      if (*read && (*read)->version == fetch.object->version &&
          (*read)->size == fetch.object->size) {
        Deliver(fetch, first, end, buffer.bytes().data(), errand);
      } else {
        fetch.failure = Status::kMiss;  // Another host has deleted it, and may have stored it anew.
      }
    });
    return {};
  });
}

/// Takes the header from the start of an object. False if it is not this block's.
bool Open(Fetch& fetch, std::span<const std::byte> start) {
  FetchOp& op = *fetch.op;
  const uint64_t header_bytes = ClaimedHeaderBytes(start);
  if (header_bytes > start.size()) return false;
  op.header.assign(start.begin(), start.begin() + static_cast<ptrdiff_t>(header_bytes));
  fetch.starts = UnpackHeader(op.header, op.block);
  if (fetch.starts.empty() || fetch.starts.back() != fetch.object->size ||
      !HeaderMatches(op.header, op.block)) {
    return false;
  }
  op.lease.size = op.block.size;
  op.lease.write_id = op.block.write_id;
  op.lease.parent = ParentOf(op.header);
  return true;
}

/// Asks for the wanted chunks that `start` lacks, and delivers those that it has.
void ReadPayload(Fetch& fetch, std::span<const std::byte> start, Errand& errand) {
  const uint64_t chunks = fetch.starts.size() - 1;
  const auto held = static_cast<uint64_t>(std::ranges::upper_bound(fetch.starts, start.size()) -
                                          fetch.starts.begin() - 1);
  fetch.reading = true;
  fetch.chunks_left = held;
  for (uint64_t first = held; first < chunks; ++first) {
    if (!fetch.Wants(first)) continue;
    const uint64_t most = fetch.starts[first] + errand.store().segment_bytes();
    uint64_t end = first + 1;
    for (uint64_t next = end;
         next < chunks && next - end <= kMaxGapChunks && fetch.starts[next + 1] <= most; ++next) {
      if (fetch.Wants(next)) end = next + 1;
    }
    AddSegment(fetch, first, end, errand);
    first = end - 1;
  }
  Deliver(fetch, 0, held, start.data() + fetch.starts.front(), errand);
}

Result<> Begin(std::vector<Fetch>& fetches, size_t index, const Opened& opened, Errand& errand) {
  ObjectStore& store = errand.store();
  std::string name;
  uint64_t wanted = 0;
  if (!errand.WithCaller([&] {
        name = NameOf(fetches[index].op->id);
        wanted = std::min(fetches[index].op->eager_bytes, kMaxBlockBytes);
      })) {
    return {};
  }
  // All of a large block's segments can then be read at once.
  if (store.reads_ranges() && wanted > store.segment_bytes()) wanted = 0;
  wanted += kLikelyHeaderBytes + wanted / 4096;
  for (bool last = false;; last = true) {
    const Staging::Buffer buffer(errand.staging(), wanted, errand.deadline());
    if (!buffer) return FailNoMemory();
    const Result<Found> read = store.Read(name, 0, buffer.bytes(), errand.deadline());
    KVTIER_TRY(read);
    const uint64_t size = *read ? (*read)->size : 0;
    const std::span<const std::byte> start = buffer.bytes().first(std::min(size, wanted));
    const uint64_t needed = store.reads_ranges() ? ClaimedHeaderBytes(start) : size;
    if (needed > wanted && needed <= std::min(size, kMaxObjectBytes) && !last) {
      wanted = needed;
      continue;
    }
    errand.WithCaller([&] {
      Fetch& fetch = fetches[index];
      fetch.object = *read;
      if (fetch.object && (needed > wanted || !Open(fetch, start))) {
        fetch.failure = Status::kCorrupt;
      } else if (fetch.object && opened(*fetch.op)) {
        ReadPayload(fetch, start, errand);
      }
      fetch.answered = true;
    });
    return {};
  }
}

}  // namespace

void FetchBlocks(Gateway& gateway, ObjectIndex& index, std::span<FetchOp* const> ops,
                 Deadline deadline, const Opened& opened) {
  const TimePoint asked = Now();
  std::vector<Fetch> fetches(ops.size());
  for (size_t i = 0; i < ops.size(); ++i) fetches[i].op = ops[i];
  const Result<> ran = gateway.Run(Lane::kReads, ops.size(), deadline, [&](size_t i, Errand& own) {
    return Begin(fetches, i, opened, own);
  });

  std::vector<Sighting> intact;
  std::vector<Digest> gone;
  std::vector<Digest> damaged;
  for (const Fetch& fetch : fetches) {
    FetchOp& op = *fetch.op;
    if (fetch.failure != Status::kOk) {
      op.status = fetch.failure;
    } else if (!fetch.answered || fetch.chunks_left > 0) {
      op.status = ran ? Status::kIoError : StatusFor(ran.error());
    } else {
      op.status = fetch.reading ? Status::kOk : Status::kMiss;
    }
    if (op.status == Status::kOk && !op.ranged)
      intact.push_back({op.id, fetch.object->size, fetch.object->modified_ns, op.lease.parent});
    if (op.status == Status::kCorrupt) damaged.push_back(op.id.digest);
    if (fetch.answered && (!fetch.object || fetch.failure == Status::kMiss))
      gone.push_back(op.id.digest);
  }
  index.Add(intact, asked, true);
  index.Drop(gone, asked, Doubt::kGone);
  index.Drop(damaged, asked, Doubt::kDamaged);
}

}  // namespace kvtier
