#pragma once

#include <array>
#include <memory>
#include <vector>

#include "gpu/driver.h"
#include "gpu/place.h"

namespace kvtier {

/// Keeps one GPU copying for one thread, which must be in its driver::Scope. Segments are gathered
/// into batches, and a few batches are in flight while the next is planned.
///
/// One side of each segment, the near one, is on this GPU. The far side may be anywhere:
/// - Long runs on another GPU or in pinned memory go by DMA through staging on this GPU.
/// - The kernel itself reaches short runs of pinned memory, and this GPU's memory.
/// - The CPU copies other host memory through a pinned bounce buffer.
class CopyLane {
 public:
  static Result<std::unique_ptr<CopyLane>> Make(CopyEngine& engine);
  explicit CopyLane(CopyEngine& engine) : engine_(engine) {}

  /// With `inbound`, the far side is the source.
  void Begin(bool inbound);
  /// `far` holds the segment's far side, if it has one. By the end, its term is XORed into `crc`,
  /// unless that is null.
  void Add(kernel::Segment segment, const Place& far, uint64_t* crc);
  /// Waits until nothing is in flight. After a failure, the rest of the segments were dropped.
  Result<> Finish();
  /// The same, but delivers nothing more. It is for a caller that an exception has cut short.
  void Cancel();

  [[nodiscard]] void* first_stream() const { return batches_.front().stream.get(); }

 private:
  /// Segments from `first` on, whose far sides are one run in one place.
  struct Run {
    uint32_t first = 0;
    uint64_t address = 0;
    uint64_t size = 0;
    Place place;
    uint64_t staging = 0;
  };
  struct Bounced {
    std::byte* to;
    const std::byte* from;
    uint64_t size;
  };
  struct Batch {
    driver::Resource stream;
    // In pinned memory.
    kernel::Segment* segments = nullptr;
    uint64_t* terms = nullptr;
    uint64_t bounce = 0;
    // On the GPU.
    uint64_t staging = 0;

    uint32_t count = 0;
    /// The most that the segments can need of either buffer. 0 if none leaves this GPU.
    uint64_t room_bytes = 0;
    uint64_t bounce_used = 0;
    uint64_t staging_used = 0;
    std::vector<uint64_t*> crcs;
    std::vector<Run> transfers;
    std::vector<Bounced> bounced;  ///< What the CPU copies once the batch is done.
  };

  uint64_t& FarSide(kernel::Segment& segment) const { return inbound_ ? segment.from : segment.to; }
  void Bounce(Batch& batch, kernel::Segment& segment) const;
  void EndRun(Batch& batch);
  Result<> Transfer(const Batch& batch) const;
  void Submit();
  void Retire(Batch& batch);

  CopyEngine& engine_;
  driver::Resource pinned_;
  driver::Resource staging_;
  std::array<Batch, 4> batches_;

  size_t current_ = 0;
  Run run_;
  bool inbound_ = false;
  Result<> outcome_;
};

}  // namespace kvtier
