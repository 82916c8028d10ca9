#include "tier/shared/publish.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "block/codec.h"
#include "tier/gpu_batch.h"

namespace kvtier {
namespace {

/// From here up, asking whether another host has the block costs little beside sending it.
constexpr uint64_t kAskFirstBytes = 16 * kMiB;
/// After this many chunks in a row have not shrunk, only one in so many is tried.
constexpr uint64_t kPatienceChunks = 8;

/// Fills `object` with the op's header and chunks. Returns its size, or 0 if that failed.
uint64_t Encode(WriteOp& op, std::span<std::byte> object, bool compress, const Errand& errand) {
  if (!op.sealed) {
    op.header.resize(op.header_bytes);
    StartHeader(op.header, op.block, op.parent);
  }
  std::vector<uint32_t> lengths(ChunkCount(op.block.size));
  // A block from a GPU is first copied to where it would lie raw, and shrinks from there.
  const Piece landed{object.data() + op.header_bytes, op.block.size, 0};
  if (op.gpu != nullptr) {
    GpuBatch batch(1);
    batch.Add({.to = {&landed, 1}, .from = op.from});
    if (!batch.Run(nullptr, op.gpu)) return 0;
  }
  const Pieces from = op.gpu != nullptr ? Pieces(&landed, 1) : op.from;
  const auto scratch = std::make_unique_for_overwrite<std::byte[]>(kChunkBytes);
  std::byte* at = landed.data;
  for (uint64_t chunk = 0, in_vain = 0; chunk < lengths.size(); ++chunk) {
    if (!errand.attended()) return 0;
    const Range range = ChunkRange(chunk, op.block.size);
    const bool tried = compress && (in_vain < kPatienceChunks || chunk % kPatienceChunks == 0);
    const Piece raw{tried || op.gpu != nullptr ? scratch.get() : at, range.size(), range.begin};
    const uint64_t crc = CopyRange({&raw, 1}, from, range, CopyMode::kCached);
    if (!op.sealed) SetChunkCrc(op.header, chunk, crc);
    const size_t packed = tried ? CompressChunk({raw.data, raw.size}, {at, raw.size}) : 0;
    if (packed == 0 && raw.data != at) std::memcpy(at, raw.data, raw.size);
    in_vain = packed == 0 ? in_vain + 1 : 0;
    at += lengths[chunk] = static_cast<uint32_t>(packed == 0 ? raw.size : packed);
  }
  if (!op.sealed) SealWithCrc(op.header);
  PackHeader(object.first(op.header_bytes), op.header, lengths);
  return static_cast<uint64_t>(at - object.data());
}

/// One block's write. It is the caller's, so steps use it only inside WithCaller().
struct Upload {
  WriteOp* op = nullptr;
  bool likely_there = false;
  bool replaces = false;
  ObjectInfo object;
};

Result<> Send(std::vector<Upload>& uploads, size_t index, bool compress, Errand& errand) {
  std::string name;
  Upload plan;
  uint64_t size = 0;
  if (!errand.WithCaller([&] {
        plan = uploads[index];
        name = NameOf({plan.op->digest, plan.op->stamp});
        size = plan.op->header_bytes + plan.op->block.size;
      })) {
    return {};
  }
  const auto settle = [&](WriteState state, const ObjectInfo& object) {
    errand.WithCaller([&] {
      uploads[index].op->state = state;
      uploads[index].object = object;
    });
    return Result<>();
  };
  ObjectStore& store = errand.store();
  if (!plan.replaces && (plan.likely_there || size >= kAskFirstBytes)) {
    const Result<Found> found = store.Stat(name, errand.deadline());
    KVTIER_TRY(found);
    if (*found) return settle(WriteState::kExists, **found);
  }
  const Staging::Buffer buffer(errand.staging(), size, errand.deadline());
  if (!buffer) return Fail(ErrorCode::kTimeout, "other writes held all the staging memory");
  size = 0;
  errand.WithCaller([&] { size = Encode(*plan.op, buffer.bytes(), compress, errand); });
  if (size == 0) return settle(WriteState::kFailed, {});
  const Result<bool> written =
      store.Write(name, buffer.bytes().first(size),
                  plan.replaces ? IfPresent::kReplace : IfPresent::kKeep, errand.deadline());
  KVTIER_TRY(written);
  return settle(*written ? WriteState::kStored : WriteState::kExists, {size, WallNanoseconds()});
}

}  // namespace

uint64_t PublishBlocks(Gateway& gateway, ObjectIndex& index, std::span<WriteOp* const> ops,
                       bool compress, Deadline deadline, const std::shared_ptr<const void>& token) {
  std::vector<Upload> uploads;
  uploads.reserve(ops.size());
  for (WriteOp* op : ops) {
    op->state = WriteState::kWaiting;
    uploads.push_back(
        {op, index.Get(op->digest).has_value(), index.DoubtOf(op->digest) >= Doubt::kDamaged});
  }
  const Result<> ran = gateway.Run(Lane::kWrites, ops.size(), deadline,
                                   [&uploads, compress, token](size_t i, Errand& errand) {
                                     return Send(uploads, i, compress, errand);
                                   });
  const bool late = !ran && ran.error().code == ErrorCode::kTimeout && gateway.usable();
  std::vector<Sighting> sightings;
  uint64_t stored_bytes = 0;
  for (const auto& [op, likely_there, replaces, object] : uploads) {
    if (op->state == WriteState::kWaiting)
      op->state = late ? WriteState::kTimeout : WriteState::kFailed;
    if (op->state != WriteState::kStored && op->state != WriteState::kExists) continue;
    if (op->state == WriteState::kStored) stored_bytes += object.size;
    sightings.push_back({{op->digest, op->stamp},
                         object.size,
                         object.modified_ns,
                         op->parent,
                         op->state == WriteState::kStored ? op->block.write_id : 0});
  }
  // A removal waits for the token, so any that the index has heard of came before these writes.
  index.Add(sightings, Now(), true);
  return stored_bytes;
}

}  // namespace kvtier
