#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/fork.h"
#include "block/pieces.h"
#include "kvtier/buffers.h"
#include "kvtier/status.h"

// What the rest of the library knows of GPUs. Nothing here loads a driver until it is given GPU
// memory. All of it is thread-safe, and leaves the calling thread's current context as it was.

namespace kvtier {

/// One GPU, ready to copy, which lives as long as the process; or the GPUs behind a Device, which
/// lives as long as that. A null Gpu* stands for host memory.
class Gpu;

/// The GPU that holds all of a batch's pieces, or null for host memory. Fails, naming the buffer,
/// if a piece is not wholly inside live memory of the list's kind, if the pieces lie in different
/// places, or if the GPU cannot be made ready.
Result<Gpu*> LocateBuffers(const BufferList& buffers);

/// A point in one of the caller's streams.
class StreamFence {
 public:
  /// Marks the work that `stream` has been given so far.
  static Result<std::unique_ptr<StreamFence>> Record(Gpu& gpu, uintptr_t stream);
  virtual ~StreamFence() = default;

  /// kOk once that work is done, or else kTimeout or kIoError.
  virtual Status Await(Deadline deadline) = 0;
};

/// One block's part of CopyWithGpu(). The bytes that `to` has room for are copied.
struct GpuCopy {
  Pieces to;
  Pieces from;
  /// Empty, or a place for the CRC of each chunk of the block, all of which `from` then holds.
  std::span<uint64_t> crcs;
  /// Leaves out the CRCs of the chunks that `to` does not touch.
  bool ranged = false;
  /// Narrows all of the above to these chunks. The first CRC is then that of the first of them.
  Range within{0, UINT64_MAX};

  /// The bytes of the block that this is about.
  [[nodiscard]] Range range() const {
    return {within.begin, std::max(within.begin, std::min(within.end, EndOf(from)))};
  }
};

/// Copies blocks between two places, at least one of them a GPU. It returns only when nothing is in
/// flight, even if it fails.
Result<> CopyWithGpu(std::span<const GpuCopy> copies, Gpu* to, Gpu* from);

/// Offers host memory to GPUs while it lives. Once one is in use, a thread registers the memory, so
/// that copies reach it at the speed of the bus. Until then they are only slower.
class HostRegion {
 public:
  /// How much is registered at once.
  static constexpr uint64_t kStepBytes = 8 * kMiB;

  /// `ready_bytes` says how much of the memory, from its start, has pages behind it by now. Those
  /// pages must stay: a GPU would go on using one that was given back to the system.
  HostRegion(std::span<std::byte> memory, std::function<uint64_t()> ready_bytes);
  HostRegion(const HostRegion&) = delete;
  HostRegion& operator=(const HostRegion&) = delete;
  ~HostRegion();

  /// How much of the memory, from its start, GPUs can reach by now.
  [[nodiscard]] uint64_t registered_bytes() const;

 private:
  const uint64_t epoch_ = ForkEpoch();
  std::span<std::byte> memory_;
};

}  // namespace kvtier
