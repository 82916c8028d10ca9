#include "gpu/copy_lane.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "gpu/copy_engine.h"

namespace kvtier {
namespace {

using driver::AddressOf;
using driver::PointerTo;

constexpr uint32_t kBatchSegments = 2048;
constexpr uint64_t kBatchBytes = 4 * kMiB;
/// A run in a buffer keeps its place within this many bytes, so that neither side loses alignment.
constexpr uint64_t kAlignBytes = 128;
/// Starting a DMA costs too much for a shorter run.
constexpr uint64_t kMinDmaBytes = 512 * kKiB;
/// These keep up with the bus, and leave the rest of the GPU to the engine.
constexpr uint32_t kBusBlocks = 32;

/// Takes `size` bytes of a buffer, at the same alignment as `like`.
uint64_t Take(uint64_t buffer, uint64_t& used, uint64_t size, uint64_t like) {
  const uint64_t address = buffer + used + (like - buffer - used) % kAlignBytes;
  used = address + size - buffer;
  return address;
}

}  // namespace

Result<std::unique_ptr<CopyLane>> CopyLane::Make(CopyEngine& engine) {
  constexpr uint64_t kPinnedBytes =
      kBatchSegments * (sizeof(kernel::Segment) + sizeof(uint64_t)) + kBatchBytes;
  auto lane = std::make_unique<CopyLane>(engine);
  const size_t count = lane->batches_.size();
  auto staging = driver::AllocateOnGpu(engine.context(), count * kBatchBytes);
  KVTIER_TRY(staging);
  auto pinned = driver::AllocatePinned(engine.context(), count * kPinnedBytes);
  KVTIER_TRY(pinned);
  lane->staging_ = std::move(*staging);
  lane->pinned_ = std::move(*pinned);
  for (size_t i = 0; i < count; ++i) {
    Batch& batch = lane->batches_[i];
    auto stream = driver::MakeStream(engine.context());
    KVTIER_TRY(stream);
    batch.stream = std::move(*stream);
    batch.staging = AddressOf(lane->staging_.get()) + i * kBatchBytes;
    batch.bounce = AddressOf(lane->pinned_.get()) + i * kPinnedBytes;
    batch.segments = PointerTo<kernel::Segment>(batch.bounce + kBatchBytes);
    batch.terms = PointerTo<uint64_t>(AddressOf(batch.segments + kBatchSegments));
    // Nothing is allocated while batches are in flight.
    batch.crcs.resize(kBatchSegments);
    batch.transfers.reserve(kBatchSegments);
    batch.bounced.reserve(kBatchSegments);
  }
  return lane;
}

void CopyLane::Begin(bool inbound) {
  inbound_ = inbound;
  current_ = 0;
  outcome_ = {};
}

void CopyLane::Add(kernel::Segment segment, const Place& far, uint64_t* crc) {
  const bool leaves_gpu = FarSide(segment) != 0 && far.gpu != &engine_;
  const uint64_t room_bytes = leaves_gpu ? segment.size + 2 * kAlignBytes : 0;
  if (batches_[current_].count == kBatchSegments ||
      batches_[current_].room_bytes + room_bytes > kBatchBytes) {
    Submit();
  }
  if (!outcome_) return;
  Batch& batch = batches_[current_];
  batch.room_bytes += room_bytes;
  if (leaves_gpu) {
    Place place = far;
    if (far.gpu == nullptr && !far.pinned) {
      Bounce(batch, segment);
      place = {batch.bounce, batch.bounce + kBatchBytes};
    }
    if (FarSide(segment) != run_.address + run_.size || !run_.place.Holds(FarSide(segment))) {
      EndRun(batch);
      run_ = {batch.count, FarSide(segment), 0, place};
    }
    run_.size += segment.size;
  } else if (run_.size > 0) {
    EndRun(batch);
  }
  batch.crcs[batch.count] = crc;
  batch.segments[batch.count++] = segment;
}

void CopyLane::Bounce(Batch& batch, kernel::Segment& segment) const {
  std::byte* const original = PointerTo(FarSide(segment));
  const uint64_t near = inbound_ ? segment.to : segment.from;
  FarSide(segment) = Take(batch.bounce, batch.bounce_used, segment.size, near);
  if (inbound_) {
    std::memcpy(PointerTo(segment.from), original, segment.size);
  } else {
    batch.bounced.push_back({original, PointerTo(segment.to), segment.size});
  }
}

void CopyLane::EndRun(Batch& batch) {
  Run run = std::exchange(run_, {});
  if (run.place.gpu == nullptr && run.size < kMinDmaBytes) return;
  run.staging = Take(batch.staging, batch.staging_used, run.size, run.address);
  for (uint32_t i = run.first; i < batch.count; ++i) {
    FarSide(batch.segments[i]) += run.staging - run.address;
  }
  batch.transfers.push_back(run);
}

Result<> CopyLane::Transfer(const Batch& batch) const {
  void* const stream = batch.stream.get();
  for (const Run& run : batch.transfers) {
    const uint64_t to = inbound_ ? run.staging : run.address;
    const uint64_t from = inbound_ ? run.address : run.staging;
    if (run.place.gpu == nullptr) {
      KVTIER_TRY(driver::Copy(to, from, run.size, stream));
    } else {
      const driver::Context near = engine_.context();
      const driver::Context far = run.place.gpu->context();
      KVTIER_TRY(driver::CopyBetweenGpus(inbound_ ? near : far, to, inbound_ ? far : near, from,
                                         run.size, stream));
    }
  }
  return {};
}

void CopyLane::Submit() {
  Batch& batch = batches_[current_];
  EndRun(batch);
  if (batch.count > 0) {
    auto blocks =
        static_cast<uint32_t>(CeilDiv(batch.count, kernel::kBlockThreads / kernel::kLanes));
    if (batch.room_bytes > 0) blocks = std::min(blocks, kBusBlocks);
    if (outcome_ && inbound_) outcome_ = Transfer(batch);
    if (outcome_) {
      outcome_ =
          engine_.Launch(batch.segments, batch.terms, batch.count, blocks, batch.stream.get());
    }
    if (outcome_ && !inbound_) outcome_ = Transfer(batch);
  }
  current_ = (current_ + 1) % batches_.size();
  Retire(batches_[current_]);
}

void CopyLane::Retire(Batch& batch) {
  if (batch.count == 0) return;
  if (auto done = driver::Synchronize(batch.stream.get()); outcome_) outcome_ = std::move(done);
  if (outcome_) {
    for (const Bounced& bounced : batch.bounced)
      std::memcpy(bounced.to, bounced.from, bounced.size);
    for (uint32_t i = 0; i < batch.count; ++i) {
      if (batch.crcs[i] != nullptr) *batch.crcs[i] ^= batch.terms[i];
    }
  }
  batch.count = 0;
  batch.room_bytes = batch.bounce_used = batch.staging_used = 0;
  batch.transfers.clear();
  batch.bounced.clear();
}

Result<> CopyLane::Finish() {
  Submit();
  for (size_t i = 1; i < batches_.size(); ++i) Retire(batches_[(current_ + i) % batches_.size()]);
  return outcome_;
}

void CopyLane::Cancel() {
  outcome_ = tl::unexpected(Error{ErrorCode::kIo, {}});
  (void)Finish();
}

}  // namespace kvtier
