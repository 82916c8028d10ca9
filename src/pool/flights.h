#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "tier/tier.h"

namespace kvtier {

/// The device reads under way, so that concurrent readers of a block share one. Thread-safe.
/// A caller lands every flight that it leads before it waits for another's, so no two wait for each
/// other.
class Flights {
 public:
  struct Flight {
    bool landed = false;
    /// The block, unless the read failed or left it in the memory tier.
    std::vector<std::byte> bytes;
    RecordHeader header;
  };

  /// For each block: null if the caller now leads its flight, or else the flight to follow.
  std::vector<std::shared_ptr<Flight>> Join(std::span<const Digest> digests);

  /// Ends flights. Followers get a copy of each block that has an op in `shared`.
  void Land(std::span<const Digest> digests, std::span<ReadOp* const> shared);

  /// False if the deadline comes first.
  bool Await(const Flight& flight, Deadline deadline);

  /// Gives a follower the leader's copy, verified. False if there is none, or it is another write.
  /// `gpu` is where `into` lies.
  static bool Serve(const Flight& flight, const BlockInfo& block, Pieces into, Gpu* gpu = nullptr);

 private:
  std::mutex mutex_;
  std::condition_variable landed_;
  /// A flight is null until it has a follower.
  std::unordered_map<Digest, std::shared_ptr<Flight>, Digest::Hash> flights_;
};

}  // namespace kvtier
