#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "cluster/node/announcer.h"
#include "cluster/node/atlas.h"
#include "cluster/node/gauge.h"

namespace kvtier::cluster {

/// A node's reads from its peers, and its writes to them. The methods are net::Network's.
/// Thread-safe.
class Traffic {
 public:
  Traffic(const Context& context, Announcer& announcer, const Gauge& gauge);

  void Inquire(std::span<const Digest> digests, std::span<uint8_t> found, bool to_read,
               Deadline deadline);
  void Fetch(std::span<PeerFetch* const> ops, Deadline deadline, const Opened& opened);
  net::Directions DirectReads(std::span<const Digest> digests, Deadline deadline);
  void NoteReads(uint64_t blocks, uint64_t bytes);

  net::Directions DirectPut(std::span<WriteOp* const> ops, Deadline deadline);
  /// The peers are to make `copies` more.
  void Send(const net::Directions& directions, std::span<WriteOp* const> ops, uint32_t copies,
            Deadline deadline);
  /// Unless they are the `only_copies`, a flush does not fail for their loss.
  void NoteSent(const net::Directions& directions, std::span<WriteOp* const> ops, bool only_copies);
  /// Has the peers flush that were sent blocks of a scope; of any, if it is unset.
  Result<> FlushPeers(std::optional<uint64_t> scope_id, Deadline deadline);
  /// Fails if a flush has found blocks of the scope lost after `reported`, and moves that on.
  Result<> ReportLoss(uint64_t scope_id, TimePoint& reported);

  void NoteSilent(const net::Directions& directions, std::span<const uint16_t> peers);
  PutRequest RequestFor(std::span<WriteOp* const> ops);
  /// If the master has chosen a silent peer, makes the request avoid all those and returns true.
  /// They are not avoided from the first, since a node keeps its id when it restarts.
  bool AvoidSilent(std::span<const Peer> chosen, PutRequest& request);
  /// `peer`, with `rdma` set if that is the way to it.
  [[nodiscard]] Peer Reach(Peer peer) const;
  Atlas& atlas() { return atlas_; }
  void FillStats(ClusterStats& stats);

 private:
  /// What one run of a peer has been sent of one scope.
  struct Debt {
    Peer peer;
    uint64_t sent = 0;  ///< The number of the last batch.
    uint64_t flushed = 0;
    uint64_t only_copies_sent = 0;
    uint64_t losses_seen = 0;
  };
  using DebtKey = std::pair<uint64_t, uint64_t>;  // Scope id and incarnation.

  /// What was last heard or, with `afresh`, what the master says.
  std::vector<Atlas::Replicas> Locate(std::span<const Digest> digests, bool afresh,
                                      Deadline deadline);
  /// What was last heard, and the master's word for the rest.
  std::vector<Atlas::Replicas> LocateForRead(std::span<const Digest> digests, Deadline deadline);
  [[nodiscard]] net::Directions DirectionsTo(std::span<const Atlas::Replicas> replicas) const;
  [[nodiscard]] bool StaysHere(std::span<WriteOp* const> ops);
  Result<> Settle(const DebtKey& key, const Debt& debt, Deadline deadline);
  net::Transport& TransportTo(const Peer& peer);

  const Context& context_;
  Announcer& announcer_;
  const Gauge& gauge_;
  Atlas atlas_;
  /// Until then, the master would keep every put here.
  std::atomic<TimePoint> settled_until_{};
  std::mutex debts_mutex_;
  std::map<DebtKey, Debt> debts_;
  std::map<uint64_t, std::pair<TimePoint, Error>> last_losses_;  // By scope id.
  uint64_t batches_ = 0;

  Counter hits_;
  Counter misses_;
  Counter corrupt_;
  Counter read_bytes_;
  Counter writes_;
  Counter written_bytes_;
};

/// Leaves a call half of its time, whatever the master does.
inline Deadline MasterPatience(Deadline deadline) {
  return std::min(net::PatienceFor({.has_spare = true}, deadline), Now() + std::chrono::seconds(1));
}

}  // namespace kvtier::cluster
