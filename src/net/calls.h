#pragma once

#include <span>

#include "net/crew.h"

// The client's side of the protocol, over any kind of connection. See Transport.

namespace kvtier::net {

/// A pipelined request must fit in the sockets' buffers, since the peer may be busy writing.
inline constexpr uint64_t kMaxRequestBytes = 24 * kKiB;

Result<> FetchFrom(Fleet& fleet, const Peer& peer, std::span<PeerFetch* const> ops,
                   Deadline deadline, const Opened& opened);
Result<> StoreAt(Fleet& fleet, const Peer& peer, std::span<WriteOp* const> ops, uint32_t copies,
                 Deadline deadline);

}  // namespace kvtier::net
