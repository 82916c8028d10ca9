#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "kvtier/status.h"

namespace kvtier::net {

using Slices = std::span<const iovec>;

/// Bytes to and from a peer, in order: TCP, TLS or RDMA. Not thread-safe.
///
/// Each call moves at least one byte, or fails. After kTimeout it has moved none, and can be
/// repeated. Nothing touches the slices once it has returned.
class Stream {
 public:
  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  virtual Result<size_t> Read(Slices into, Deadline deadline) = 0;
  virtual Result<size_t> Write(Slices from, Deadline deadline) = 0;
  /// Sends what Write() has held back.
  virtual Result<> Flush(Deadline /*deadline*/) { return {}; }
};

/// A stream that takes over from a TCP connection, once that has been authenticated.
class Bypass : public Stream {
 public:
  /// What the other end needs for its Join().
  virtual std::string Address() = 0;
  /// The stream fails once anything happens on `lifeline`, which is the TCP socket.
  virtual Result<> Join(std::string_view address, int lifeline, Deadline deadline) = 0;
};

/// Called on any thread.
using MakeBypass = std::function<Result<std::unique_ptr<Bypass>>()>;

}  // namespace kvtier::net
