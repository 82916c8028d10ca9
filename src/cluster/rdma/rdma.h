#pragma once

#include <cstdint>
#include <memory>

#include "kvtier/config.h"
#include "net/transport.h"

namespace kvtier::cluster {

/// The transport for peers that have RDMA too. It speaks the protocol of TCP, whose connection
/// authenticates it. What RDMA leaves undone goes over TCP, as does all traffic to that peer for a
/// while afterwards. Thread-safe.
class Rdma : public net::Transport {
 public:
  /// For PeerHooks::bypass.
  [[nodiscard]] virtual net::MakeBypass bypass() const = 0;
  /// Payload that Fetch() has read over RDMA.
  [[nodiscard]] virtual uint64_t read_bytes() const = 0;
};

bool HasRdmaDevice();

/// Null if the config does not ask for RDMA, or is content without it where there is none. See
/// PrepareForUcx().
Result<std::unique_ptr<Rdma>> OpenRdma(const ClusterConfig& config,
                                       const net::Credentials& credentials);

/// The same over any bypass.
Result<std::unique_ptr<Rdma>> OpenRdmaOver(net::MakeBypass bypass, uint32_t streams,
                                           const net::Credentials& credentials);

}  // namespace kvtier::cluster
