#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kvtier {

/// A name or a numeric address, and a port.
struct HostPort {
  /// Takes "HOST:PORT" or "[IPV6]:PORT".
  static std::optional<HostPort> Parse(std::string_view text);
  [[nodiscard]] std::string Text() const;

  std::string host;
  uint16_t port = 0;
};

/// Whether it can be a host's name or numeric address.
bool IsHost(std::string_view host);
/// By its spelling alone: "localhost", or a numeric loopback address.
bool IsLoopback(const std::string& host);

}  // namespace kvtier
