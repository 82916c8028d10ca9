#pragma once

#include <cstdint>
#include <span>

#include "kvtier/stats.h"
#include "pool/peer.h"

namespace kvtier {

/// The other nodes of a cluster, as a pool uses them: after this host's tiers, and before the
/// shared ones. Thread-safe. What cannot be reached by a call's deadline is a miss.
class Remote {
 public:
  Remote() = default;
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  virtual ~Remote() = default;

  /// Sets `found` for the other blocks that some peer has. With `to_read`, a read follows, and will
  /// find out if what was last heard of a block no longer holds.
  virtual void Inquire(std::span<const Digest> digests, std::span<uint8_t> found, bool to_read,
                       Deadline deadline) = 0;
  /// As ObjectTier::Fetch(), but `opened` is called again for each replica that is tried.
  virtual void Fetch(std::span<PeerFetch* const> ops, Deadline deadline, const Opened& opened) = 0;

  /// Takes to kStored or kExists the new blocks that belong on another node, and get there.
  virtual void Put(std::span<WriteOp* const> ops, Deadline deadline) = 0;
  /// Sees to the replicas of the ops that a put has just stored here.
  virtual void Replicate(std::span<WriteOp* const> ops) = 0;
  /// Makes a scope's puts visible to all, and durable on the nodes that took them. It fails if some
  /// have been found lost, by any caller, after `reported`, which it then moves on.
  virtual Result<> Flush(uint64_t scope_id, TimePoint& reported, Deadline deadline) = 0;

  /// These two follow what has been done on this host.
  virtual Result<> Remove(ScopeStamp stamp, std::span<const Digest> digests,
                          std::span<uint8_t> found, Deadline deadline) = 0;
  virtual Result<> Clear(uint64_t scope_id, Deadline deadline) = 0;
  /// Learns of the clears that were made elsewhere, if it can.
  virtual void CatchUp(Deadline deadline) = 0;

  virtual ClusterStats Stats() = 0;
};

}  // namespace kvtier
