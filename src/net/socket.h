#pragma once

#include <optional>
#include <string>
#include <utility>

#include "base/address.h"
#include "base/descriptor.h"
#include "net/stream.h"

namespace kvtier::net {

/// A TCP connection that raises no signal. Only Shut() and HungUp() are thread-safe.
class Socket final : public Stream {
 public:
  explicit Socket(Descriptor descriptor);
  /// Neither a name server nor the peer can hold it past the deadline.
  static Result<std::unique_ptr<Socket>> Dial(const HostPort& to, Deadline deadline);

  Result<size_t> Read(Slices into, Deadline deadline) override;
  Result<size_t> Write(Slices from, Deadline deadline) override;
  /// Sends a file's pages themselves, which the peer may be reading long after this returns. Fails
  /// with kUnavailable if the file cannot be sent so. Only for threads from StartThread().
  Result<size_t> WriteFile(int file, uint64_t offset, uint64_t size, Deadline deadline);

  /// As shutdown(). SHUT_RDWR also ends any wait.
  void Shut(int how) const;
  /// Whether the peer has closed its end, or Shut() this one, by the deadline.
  [[nodiscard]] bool HungUp(Deadline deadline = {}) const;
  /// Makes closing drop what has not been sent.
  void DropUnsentOnClose() const;
  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

 private:
  template <typename Call>
  Result<size_t> Transfer(short event, Deadline deadline, Call call);

  Descriptor descriptor_;
};

/// A listening TCP socket. Thread-safe.
class Listener {
 public:
  struct Arrival {
    std::unique_ptr<Socket> socket;
    std::string host;
  };

  static Result<Listener> Open(const HostPort& at);

  /// Empty at the deadline, and after Shut().
  [[nodiscard]] std::optional<Arrival> Accept(Deadline deadline) const;
  void Shut() const;
  [[nodiscard]] uint16_t port() const { return port_; }
  [[nodiscard]] const Descriptor& descriptor() const { return descriptor_; }

 private:
  Descriptor descriptor_;
  uint16_t port_ = 0;
};

/// For poll(): rounded up, and never negative.
int MillisecondsUntil(Deadline deadline);

}  // namespace kvtier::net
