#include <algorithm>

#include "base/error.h"
#include "block/record.h"
#include "gpu/copy_engine.h"
#include "gpu/copy_lane.h"
#include "gpu/crc_tables.h"
#include "gpu/gpu.h"

namespace kvtier {
namespace {

using driver::AddressOf;

/// A warp takes a segment alone, so a small call is cut finer, to keep more of them busy.
constexpr uint64_t kSegmentBytes = 16 * kKiB;
constexpr uint64_t kFineSegmentBytes = 2 * kKiB;
constexpr uint64_t kFineCallBytes = 512 * kKiB;

/// Finds the places of one side's addresses, which mostly come in runs.
class Side {
 public:
  explicit Side(const Gpu* gpu) : gpu_(gpu) {}

  const Place& At(uint64_t address) {
    if (last_.Holds(address)) return last_;
    if (gpu_ == nullptr) return last_ = FindHostPlace(address);
    return last_ = *std::ranges::upper_bound(gpu_->places, address, {}, &Place::end);
  }

 private:
  const Gpu* gpu_;
  Place last_;
};

/// Cuts blocks into segments, and feeds a lane those whose near side is in one place.
class Planner {
 public:
  Planner(CopyLane& lane, const Gpu& near, const Place& mine, const Gpu* far, bool inbound,
          uint64_t segment_bytes)
      : lane_(lane),
        near_(&near),
        far_(far),
        mine_(mine.begin),
        first_(&mine == near.places.data()),
        inbound_(inbound),
        segment_bytes_(segment_bytes) {}

  void AddBlock(const GpuCopy& copy) {
    const Range range = copy.range();
    for (uint64_t begin = range.begin; begin < range.end; begin += kChunkBytes) {
      const Range chunk{begin, std::min(begin + kChunkBytes, range.end)};
      if (copy.ranged && BytesIn(copy.to, chunk) == 0) continue;
      crc_ = copy.crcs.empty() ? nullptr : &copy.crcs[(begin - range.begin) / kChunkBytes];
      chunk_end_ = chunk.end;
      if (crc_ != nullptr && first_) *crc_ = LengthTermOf(chunk.size());
      ForEachPiece(copy.from, chunk, [&](const Piece& source) { AddPiece(source, copy.to); });
    }
  }

 private:
  uint64_t LengthTermOf(uint64_t size) {
    if (size == kChunkBytes) {
      static const uint64_t kWhole = LengthTerm(kChunkBytes);
      return kWhole;
    }
    if (size != short_size_) short_term_ = LengthTerm(short_size_ = size);
    return short_term_;
  }

  void AddPiece(const Piece& source, Pieces to) {
    uint64_t done = source.offset;
    const auto add_until = [&](uint64_t end, const std::byte* target) {
      if (target != nullptr || crc_ != nullptr) {
        AddRun(AddressOf(source.data) + (done - source.offset), AddressOf(target), {done, end});
      }
      done = end;
    };
    ForEachPiece(to, {source.offset, source.offset + source.size}, [&](const Piece& target) {
      add_until(target.offset, nullptr);
      add_until(target.offset + target.size, target.data);
    });
    add_until(source.offset + source.size, nullptr);
  }

  void AddRun(uint64_t from, uint64_t to, Range range) {
    while (range.begin < range.end) {
      uint64_t size = std::min(range.size(), segment_bytes_);
      // Bytes that have no near side are checksummed by the first GPU.
      bool mine = first_;
      if (const uint64_t near = inbound_ ? to : from; near != 0) {
        const Place& place = near_.At(near);
        size = std::min(size, place.end - near);
        mine = place.begin == mine_;
      }
      if (mine) {
        const uint64_t far = inbound_ ? from : to;
        const Place& place = far != 0 ? far_.At(far) : kNowhere;
        size = std::min(size, place.end - far);
        lane_.Add({from, to, static_cast<uint32_t>(size),
                   static_cast<uint32_t>(chunk_end_ - range.begin)},
                  place, crc_);
      }
      from += size;
      if (to != 0) to += size;
      range.begin += size;
    }
  }

  static constexpr Place kNowhere{0, UINT64_MAX};

  CopyLane& lane_;
  Side near_;
  Side far_;
  const uint64_t mine_;
  const bool first_;
  const bool inbound_;
  const uint64_t segment_bytes_;
  // Of the chunk in hand.
  uint64_t* crc_ = nullptr;
  uint64_t chunk_end_ = 0;
  // The last chunk that was not whole. A batch's blocks mostly have one size.
  uint64_t short_size_ = 0;
  uint64_t short_term_ = 0;
};

}  // namespace

Result<> CopyWithGpu(std::span<const GpuCopy> copies, Gpu* to, Gpu* from) {
  uint64_t total_bytes = 0;
  for (const GpuCopy& copy : copies) total_bytes += copy.range().size();
  if (total_bytes == 0) return {};
  const uint64_t segment_bytes = total_bytes <= kFineCallBytes ? kFineSegmentBytes : kSegmentBytes;
  // The kernel runs where the scattered pieces are, so that what crosses a bus is long runs.
  const bool inbound = from == nullptr || (to != nullptr && !to->is_device);
  const Gpu& near = inbound ? *to : *from;
  for (const Place& place : near.places) {
    const driver::Scope scope(place.gpu->context());
    const auto lane = place.gpu->TakeLane();
    lane->Begin(inbound);
    Planner planner(*lane, near, place, inbound ? from : to, inbound, segment_bytes);
    for (const GpuCopy& copy : copies) planner.AddBlock(copy);
    KVTIER_TRY(lane->Finish());
  }
  return {};
}

}  // namespace kvtier
