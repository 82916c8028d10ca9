#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/counter.h"
#include "base/worker_pool.h"
#include "block/pieces.h"
#include "device/io_queue.h"
#include "kvtier/config.h"
#include "tier/location.h"
#include "tier/volume.h"

namespace kvtier {

class TransferLane;

/// The smallest thing that is read or written alone: a chunk of a block, or pages of frames.
struct Part {
  /// The runs of the volume that `range` counts along. Its end is padded to a page.
  const Extents* extents = nullptr;
  Range range{};
  /// Memory to transfer in place. It is emptied, and the part staged, if that is not possible.
  Pieces in_place;
  uint8_t volume = 0;
  bool cached = false;
  /// The outcome: kOk, kTimeout, kIoError, or kCorrupt past the end of the file.
  Status status = Status::kIoError;
};

/// A part, and the memory that holds its range for the moment.
struct HeldPart {
  size_t index;
  Pieces in_place;
  Piece staged;

  [[nodiscard]] Pieces memory() const { return in_place.empty() ? Pieces(&staged, 1) : in_place; }
};

struct TransferJob {
  IoKind kind = IoKind::kRead;
  Deadline deadline;
  /// Parts that follow each other here and on a volume share one transfer.
  std::vector<Part> parts;
  /// Called, on any thread, with a part's index and the memory that holds its range: before the
  /// part is written, or after it has been read. If a write is tried again, so is this.
  std::function<void(size_t, Pieces)> handle;
  /// For memory that a GPU copies, this is called instead, with as many parts as are at hand.
  std::function<void(std::span<const HeldPart>)> handle_on_gpu;
  /// Parts from this one on are written only once all before it have been handled.
  size_t barrier = SIZE_MAX;
};

/// Moves parts between memory and a tier's drives: coalesced, with deep queues, and through a
/// bounded staging area where memory is not aligned. Thread-safe.
class TransferEngine {
 public:
  /// A drive that answers nothing for `stall` is taken out of use until it does.
  TransferEngine(const Volumes& volumes, const TierConfig& config, uint32_t threads,
                 std::chrono::nanoseconds stall);
  TransferEngine(const TransferEngine&) = delete;
  TransferEngine& operator=(const TransferEngine&) = delete;
  ~TransferEngine();

  /// Starts nothing after the deadline, and returns only when nothing is in flight.
  void Run(TransferJob& job);

  [[nodiscard]] bool uses_io_uring() const { return uses_io_uring_; }
  [[nodiscard]] uint64_t requests(IoKind kind) const {
    return (kind == IoKind::kRead ? reads_ : writes_).value();
  }
  [[nodiscard]] uint64_t written_bytes() const { return written_bytes_.value(); }

 private:
  std::unique_ptr<TransferLane> TakeLane();

  const Volumes& volumes_;
  const uint32_t depth_;
  const std::chrono::nanoseconds stall_;
  bool uses_io_uring_;
  Counter reads_;
  Counter writes_;
  Counter written_bytes_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<TransferLane>> idle_lanes_;
  WorkerPool workers_;
};

}  // namespace kvtier
