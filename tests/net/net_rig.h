#pragma once

#include <deque>
#include <mutex>

#include "net/handshake.h"
#include "net/peer_server.h"
#include "net/transport.h"
#include "support/rig.h"

namespace kvtier::net {

Credentials WithToken(std::string token);
inline Deadline Soon() { return Now() + std::chrono::milliseconds(150); }
inline Deadline Ample() { return Now() + std::chrono::minutes(1); }

/// One block of a fetch, with its buffer.
struct Reception : PeerFetch {
  std::string key;
  std::string bytes;
  std::vector<Piece> pieces;
};

/// A rig whose pool is served on loopback, and a transport that reaches it.
class NetRig : public Rig {
 public:
  ~NetRig() override { server_ = nullptr; }

 protected:
  /// Opens a pool, unless `tiers` is empty, and serves it on the port that it last had.
  void Serve(std::vector<TierConfig> tiers = {});
  void Dial(Credentials credentials, uint32_t streams = 3);

  std::deque<Reception> Receptions(const Names& keys, size_t size);
  /// A block goes to its `pieces` if they fit it.
  Statuses Fetch(std::deque<Reception>& ops, Deadline deadline = Ample());
  /// Checks the bytes of each hit.
  Statuses Fetch(const Names& keys, size_t size, Deadline deadline = Ample());
  /// As one chain. `change` may alter each op first.
  std::vector<WriteState> Store(const Names& keys, size_t size, Deadline deadline = Ample(),
                                const std::function<void(WriteOp&)>& change = nullptr);
  /// A connection that a test speaks on by hand.
  std::unique_ptr<Connection> ByHand();
  /// The server's own memory for a block.
  std::byte* PayloadOf(const std::string& key);
  ClusterStats Served();
  [[nodiscard]] std::string Failure() const { return outcome_ ? "" : outcome_.error().message; }

  Scope scope_{"", "test", 0};
  Credentials credentials_ = WithToken("a token for the tests");
  PeerHooks hooks_{.answer = [](std::string_view text) { return "re: " + std::string(text); }};
  std::unique_ptr<PeerServer> server_;
  std::unique_ptr<TcpTransport> transport_;
  Transport* instead_ = nullptr;  ///< For blocks, in place of `transport_`.
  Peer peer_{"b", 1};
  Result<> outcome_;

 private:
  Transport& Carrier() { return instead_ != nullptr ? *instead_ : *transport_; }

  uint16_t port_ = 0;
};

}  // namespace kvtier::net
