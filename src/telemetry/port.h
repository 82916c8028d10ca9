#pragma once

#include <mutex>
#include <string>

#include "net/socket.h"

namespace kvtier::telemetry {

/// A TCP port, from the moment that it can be had. Only url() is thread-safe.
class Port {
 public:
  /// Makes the first try.
  explicit Port(HostPort address);

  /// Tries again if it is time to. It waits only for a name server, and not long.
  void Retry();
  /// Empty until it listens, like url().
  [[nodiscard]] const Descriptor& socket() const { return listener_.descriptor(); }
  [[nodiscard]] std::string url();

 private:
  HostPort address_;
  TimePoint next_try_;
  bool warned_ = false;
  net::Listener listener_;
  std::mutex mutex_;
  std::string url_;
};

}  // namespace kvtier::telemetry
