#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "base/log.h"
#include "base/stage_timer.h"
#include "base/worker_pool.h"
#include "pool/peer.h"

namespace kvtier::net {

/// Which peer each block of a batch is to come from, or go to.
struct Directions {
  static constexpr uint16_t kNone = UINT16_MAX;

  [[nodiscard]] bool empty() const { return peers.empty(); }

  /// `rdma` is set for those that this node reaches that way.
  std::vector<Peer> peers;
  /// For each block, an index in `peers` or kNone. Empty if there are no peers.
  std::vector<uint16_t> blocks;
  /// Whether there is another place to try afterwards.
  bool has_spare = false;
};

/// Leaves half of the time for the other place, if there is one.
inline Deadline PatienceFor(const Directions& directions, Deadline deadline) {
  const TimePoint now = Now();
  return directions.has_spare && now < deadline ? now + (deadline - now) / 2 : deadline;
}

/// Threads that mostly wait, each for one peer.
inline std::unique_ptr<WorkerPool> MakePeerWorkers() {
  return std::make_unique<WorkerPool>("kvtier-peers", 16, std::chrono::microseconds(0));
}

/// Calls `step` with each peer and its ops, for all peers at once. Returns the indices of those for
/// which it failed, and that are to be left out.
template <typename Op, typename Step>
std::vector<uint16_t> ForEachPeer(WorkerPool& workers, const Directions& directions,
                                  std::span<Op* const> ops, Step step) {
  std::vector<std::vector<Op*>> shares(directions.peers.size());
  for (size_t i = 0; i < directions.blocks.size(); ++i) {
    if (directions.blocks[i] != Directions::kNone) shares[directions.blocks[i]].push_back(ops[i]);
  }
  std::vector<uint16_t> failed(shares.size(), Directions::kNone);
  const StageTimer stage(Stage::kNetwork);
  workers.ParallelFor(shares.size(), [&](size_t i) {
    const Result<> done = shares[i].empty() ? Result<>() : step(directions.peers[i], shares[i]);
    if (done) return;
    // A peer that will not take one tenant's blocks still serves the others.
    if (std::is_same_v<Op, WriteOp> && done.error().code == ErrorCode::kUnavailable)
      return Warn("a put went elsewhere: {}", done.error().message);
    Warn("node \"{}\" is left out until it answers: {}", directions.peers[i].id,
         done.error().message);
    failed[i] = static_cast<uint16_t>(i);
  });
  std::erase(failed, Directions::kNone);
  return failed;
}

/// What a read that succeeded has given its caller.
inline uint64_t BytesRead(const ReadOp& op) {
  return op.ranged ? BytesIn(op.into, {0, op.block.size}) : op.block.size;
}

}  // namespace kvtier::net
