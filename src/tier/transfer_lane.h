#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "base/mapping.h"
#include "device/io_queue.h"
#include "gpu/gpu.h"
#include "tier/transfer_plan.h"

namespace kvtier {

/// What one thread needs to keep drives busy: a queue and staging buffers. Not thread-safe.
class TransferLane {
 public:
  TransferLane(const Volumes& volumes, uint32_t max_depth, bool try_io_uring,
               std::chrono::nanoseconds stall);

  /// Works on a plan, with up to `depth` transfers in flight, until it has no groups left.
  /// Returns how many transfers it made.
  uint64_t Run(TransferPlan& plan, uint32_t depth);

  [[nodiscard]] bool has_io_uring() const { return uring_ != nullptr; }

 private:
  /// A group in flight.
  struct Flight {
    Group group{};
    std::byte* staging = nullptr;
    std::vector<iovec> vectors;
    std::vector<Io> ios;
    size_t pending = 0;
    Status status = Status::kOk;
    int error = 0;
  };
  struct Tally {
    uint64_t parts = 0;
    uint64_t failures = 0;
    int error = 0;
    uint32_t in_flight = 0;
    bool stalled = false;
  };

  bool StartNext();
  void Start(Group group);
  void Prepare(uint32_t index);
  void Submit(Io& io);
  Io& Await();
  Io& Retire(Io& io);
  void Complete(Io& io);
  void Finish(uint32_t index);
  void Free(uint32_t index);
  void Handle(const HeldPart& part);
  void HandleOnGpu();
  void OfferStagingToGpus(uint64_t used_bytes);
  template <typename Visit>
  void ForEachPart(uint32_t index, Visit visit);

  const Volumes& volumes_;
  const std::chrono::nanoseconds stall_;
  const std::unique_ptr<IoQueue> uring_;
  const std::unique_ptr<IoQueue> threads_ = MakeThreadQueue();
  Mapping staging_;
  std::atomic<uint64_t> offered_bytes_ = 0;
  std::optional<HostRegion> offered_;
  std::vector<Flight> flights_;

  TransferPlan* plan_ = nullptr;
  IoQueue* queue_ = nullptr;
  std::vector<uint32_t> idle_;  // Flights.
  std::vector<std::byte*>
      idle_staging_;  // The last used is reused first, while it is in the cache.
  std::vector<Group> retries_;
  std::vector<HeldPart> held_;    // Parts that wait for a GPU to copy them,
  std::vector<uint32_t> landed_;  // and the finished reads that hold them.
  std::vector<Tally> tallies_;    // For each volume.
  uint32_t in_flight_ = 0;
  uint64_t transfers_ = 0;
};

}  // namespace kvtier
