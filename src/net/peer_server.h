#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/address.h"
#include "kvtier/stats.h"
#include "net/credentials.h"
#include "net/stream.h"
#include "pool/pool.h"

namespace kvtier::net {

/// How a PeerServer reaches its node. Each is called on a connection's thread.
struct PeerHooks {
  /// For TcpTransport::Ask().
  std::function<std::string(std::string_view request)> answer;
  /// A peer asked for blocks that are not here, so the directory is out of date.
  std::function<void(std::span<const Digest>)> missed;
  /// A peer has stored these, and wants `copies` more of each.
  std::function<void(std::span<const Departure>, uint32_t copies)> received;
  /// False while peers' blocks are to be refused.
  std::function<bool()> takes_blocks;
  /// For peers that ask for RDMA. Empty if this node has none.
  MakeBypass bypass;
};

/// Serves a pool's own tiers to the other nodes. Thread-safe. The destructor closes every
/// connection, and waits for their threads.
class PeerServer {
 public:
  /// Port 0 takes any.
  static Result<std::unique_ptr<PeerServer>> Listen(const HostPort& at, Credentials credentials,
                                                    Pool& pool, PeerHooks hooks);

  PeerServer() = default;
  PeerServer(const PeerServer&) = delete;
  PeerServer& operator=(const PeerServer&) = delete;
  virtual ~PeerServer() = default;

  [[nodiscard]] virtual uint16_t port() const = 0;
  /// Sets the fields for what was served and received.
  virtual void FillStats(ClusterStats& stats) const = 0;
};

}  // namespace kvtier::net
