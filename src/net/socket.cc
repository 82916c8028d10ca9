#include "net/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/sendfile.h>

#include <array>
#include <climits>

#include "base/error.h"
#include "net/resolve.h"

namespace kvtier::net {
namespace {

template <typename Value>
void SetOption(const Descriptor& socket, int level, int name, Value value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

Descriptor NewTcpSocket(const SocketAddress& address) {
  Descriptor made = Descriptor::Make([&] {
    return socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  });
  // Loopback cannot be congested, and BBR's pacing would halve the speed. The pacing stays on if
  // BBR is replaced after the connection has been made. Every kernel has Reno.
  if (made && IsLoopback(address.Numeric().host))
    SetOption(made, IPPROTO_TCP, TCP_CONGESTION, std::to_array("reno"));
  return made;
}

/// False at the deadline.
bool AwaitEvent(const Descriptor& socket, short event, Deadline deadline) {
  pollfd watched{socket.get(), event, 0};
  while (poll(&watched, 1, MillisecondsUntil(deadline)) <= 0) {
    if (Now() >= deadline) return false;
  }
  return true;
}

msghdr MessageOf(Slices slices) {
  return {.msg_iov = const_cast<iovec*>(slices.data()),
          .msg_iovlen = std::min<size_t>(slices.size(), IOV_MAX)};
}

bool StaysOnThisHost(const Descriptor& socket) {
  SocketAddress near;
  SocketAddress far;
  if (getsockname(socket.get(), near.get(), &near.size) != 0 ||
      getpeername(socket.get(), far.get(), &far.size) != 0) {
    return false;
  }
  const std::string host = far.Numeric().host;
  return IsLoopback(host) || host == near.Numeric().host;
}

/// Returns an errno.
int ConnectBy(const Descriptor& socket, const SocketAddress& address, Deadline deadline) {
  if (connect(socket.get(), address.get(), address.size) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!AwaitEvent(socket, POLLOUT, deadline)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof(error);
  return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

}  // namespace

int MillisecondsUntil(Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
}

Socket::Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {
  SetOption(descriptor_, IPPROTO_TCP, TCP_NODELAY, 1);
  // A host that has died closes nothing. This finds it out in half a minute.
  SetOption(descriptor_, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(descriptor_, IPPROTO_TCP, TCP_KEEPIDLE, 10);
  SetOption(descriptor_, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  SetOption(descriptor_, IPPROTO_TCP, TCP_KEEPCNT, 4);
  // Keepalive is off while there are bytes to send, and they would be retried for 15 minutes.
  if (!StaysOnThisHost(descriptor_)) SetOption(descriptor_, IPPROTO_TCP, TCP_USER_TIMEOUT, 30'000);
}

Result<std::unique_ptr<Socket>> Socket::Dial(const HostPort& to, Deadline deadline) {
  const auto addresses = Resolve(to, deadline);
  KVTIER_TRY(addresses);
  int error = 0;
  auto left = std::ssize(*addresses);
  for (const SocketAddress& address : *addresses) {
    Descriptor socket = NewTcpSocket(address);
    error = socket ? ConnectBy(socket, address, Now() + (deadline - Now()) / left--) : errno;
    if (error == 0) return std::make_unique<Socket>(std::move(socket));
  }
  return Fail(error == ETIMEDOUT ? ErrorCode::kTimeout : ErrorCode::kIo, "cannot connect: {}",
              ErrnoText(error));
}

template <typename Call>
Result<size_t> Socket::Transfer(short event, Deadline deadline, Call call) {
  while (true) {
    const ssize_t moved = call();
    if (moved > 0) return static_cast<size_t>(moved);
    if (moved == 0) return Fail(ErrorCode::kIo, "the connection was closed");
    if (errno != EAGAIN && errno != EINTR) {
      return Fail(errno == EINVAL ? ErrorCode::kUnavailable : ErrorCode::kIo,
                  "the connection failed: {}", ErrnoText(errno));
    }
    if (Now() >= deadline || !AwaitEvent(descriptor_, event, deadline))
      return Fail(ErrorCode::kTimeout, "no answer in time");
  }
}

Result<size_t> Socket::Read(Slices into, Deadline deadline) {
  msghdr message = MessageOf(into);
  return Transfer(POLLIN, deadline, [&] { return recvmsg(descriptor(), &message, 0); });
}

Result<size_t> Socket::Write(Slices from, Deadline deadline) {
  const msghdr message = MessageOf(from);
  return Transfer(POLLOUT, deadline, [&] { return sendmsg(descriptor(), &message, MSG_NOSIGNAL); });
}

Result<size_t> Socket::WriteFile(int file, uint64_t offset, uint64_t size, Deadline deadline) {
  auto at = static_cast<off_t>(offset);
  return Transfer(POLLOUT, deadline, [&] { return sendfile(descriptor(), file, &at, size); });
}

void Socket::Shut(int how) const { shutdown(descriptor(), how); }

bool Socket::HungUp(Deadline deadline) const {
  return AwaitEvent(descriptor_, POLLRDHUP, deadline);
}

void Socket::DropUnsentOnClose() const {
  SetOption(descriptor_, SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
}

Result<Listener> Listener::Open(const HostPort& at) {
  auto addresses = Resolve(at, Now() + std::chrono::seconds(30));
  KVTIER_TRY(addresses);
  int error = 0;
  for (SocketAddress& address : *addresses) {
    Listener listener;
    listener.descriptor_ = NewTcpSocket(address);
    const int socket = listener.descriptor_.get();
    if (socket >= 0) SetOption(listener.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);
    if (socket >= 0 && bind(socket, address.get(), address.size) == 0 &&
        listen(socket, SOMAXCONN) == 0 && getsockname(socket, address.get(), &address.size) == 0) {
      listener.port_ = address.Numeric().port;
      return listener;
    }
    error = errno;
    if (error == EADDRINUSE) break;  // Peers would reach whoever has the first address.
  }
  return FailErrno("listen at", at.Text(), error);
}

std::optional<Listener::Arrival> Listener::Accept(Deadline deadline) const {
  if (!AwaitEvent(descriptor_, POLLIN, deadline)) return std::nullopt;
  SocketAddress from;
  Descriptor socket = Descriptor::Make([&] {
    return accept4(descriptor_.get(), from.get(), &from.size, SOCK_CLOEXEC | SOCK_NONBLOCK);
  });
  if (socket) return Arrival{std::make_unique<Socket>(std::move(socket)), from.Numeric().host};
  // With no descriptor to spare, the listener stays readable.
  if (errno == EMFILE || errno == ENFILE)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return std::nullopt;
}

void Listener::Shut() const { shutdown(descriptor_.get(), SHUT_RDWR); }

}  // namespace kvtier::net
