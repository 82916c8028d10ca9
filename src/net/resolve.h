#pragma once

#include <sys/socket.h>

#include <vector>

#include "base/address.h"
#include "base/clock.h"
#include "kvtier/status.h"

namespace kvtier::net {

struct SocketAddress {
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  /// In numbers. An IPv4 address that came through an IPv6 socket is given as IPv4.
  [[nodiscard]] HostPort Numeric() const;

  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
};

/// At least one address. A name is looked up on a thread that is left behind at the deadline.
Result<std::vector<SocketAddress>> Resolve(const HostPort& place, Deadline deadline);

}  // namespace kvtier::net
