#pragma once

#include <cstdint>
#include <string>

#include "tier/shared/fetch.h"

namespace kvtier {

/// One run of one node of the cluster.
struct Peer {
  std::string id;
  uint64_t incarnation = 0;  ///< Differs with each start.
  std::string address;       ///< HOST:PORT of its TCP listener.
  bool rdma = false;         ///< Whether it can be reached that way too.

  bool operator==(const Peer&) const = default;
};

/// A read from a peer. `block` has the scope and the key, and `id` their digest.
struct PeerFetch : FetchOp {
  /// What the peer is asked for. It sends the header of a block that it has, and then only the
  /// chunks that `ranges` touches, or all if that is empty.
  Pieces ranges;
  bool header_only = false;
  /// If these are not 0 and the block's are others, the peer sends no payload.
  uint64_t wanted_size = 0;
  uint64_t wanted_write_id = 0;
};

}  // namespace kvtier
