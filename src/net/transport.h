#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "net/credentials.h"
#include "net/stream.h"
#include "pool/peer.h"

namespace kvtier::net {

/// Moves blocks to and from other nodes, which it believes in nothing. Thread-safe.
///
/// No call returns while anything can still reach its ops' memory, or later than its deadline. An
/// error means that the peer could not be reached, went silent or broke the protocol. Ops that had
/// ended by then keep their outcomes. All memory is host memory.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Reads blocks of one scope, as FetchBlocks() does from a shared tier: `opened` is called once a
  /// header has matched the block's whole identity, and each chunk is checked against that header.
  /// `opened` leaves `into` and `mirror` to be filled, and either may be empty. Each op ends as
  /// kOk, kMiss (absent or declined), kCorrupt, kTimeout or kIoError.
  virtual Result<> Fetch(const Peer& peer, std::span<PeerFetch* const> ops, Deadline deadline,
                         const Opened& opened) = 0;

  /// Stores blocks, in chain order, from each op's `from`. A sealed op is known by its header
  /// alone. For another, the header is made from `block` and `parent`. The peer checks each chunk
  /// before it commits. Each op ends as kStored, kExists, kNoRoom, kTimeout or kFailed. The peer is
  /// to pass those that it takes on to `copies` more nodes.
  virtual Result<> Store(const Peer& peer, std::span<WriteOp* const> ops, uint32_t copies,
                         Deadline deadline) = 0;
};

/// The transport that every node has. It also carries what nodes say to each other.
class TcpTransport : public Transport {
 public:
  /// It connects as it needs to, keeps connections for reuse, and drops those that stay idle. One
  /// call uses up to `streams` of them. With `bypass`, they carry only the handshake.
  static Result<std::unique_ptr<TcpTransport>> Open(Credentials credentials, uint32_t streams,
                                                    MakeBypass bypass = nullptr);

  /// Returns what the peer's PeerHooks::answer made of `request`. Each is under 4 MiB. A peer
  /// may be asked twice.
  virtual Result<std::string> Ask(const Peer& peer, std::string_view request,
                                  Deadline deadline) = 0;
};

}  // namespace kvtier::net
