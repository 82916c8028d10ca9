#include "base/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"

namespace kvtier {
namespace {

Descriptor NewSocket() {
  return Descriptor::Make(
      [] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
}

/// `path` is short, since it starts from a descriptor.
int Call(int (*function)(int, const sockaddr*, socklen_t), const Descriptor& socket,
         const std::filesystem::path& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.native().copy(address.sun_path, sizeof(address.sun_path) - 1);
  return function(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address));
}

Result<ucred> PeerOf(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return FailErrno("identify", "a socket's peer");
  }
  return peer;
}

}  // namespace

Result<Descriptor> Listen(const std::filesystem::path& path, mode_t mode) {
  if (struct stat old{}; lstat(path.c_str(), &old) == 0 && !S_ISSOCK(old.st_mode)) {
    return Fail(ErrorCode::kIo, "{} exists, and is not a socket", path.native());
  }
  const auto folder =
      Descriptor::Open(path.has_parent_path() ? path.parent_path() : ".", O_PATH | O_DIRECTORY);
  KVTIER_TRY(folder);
  const std::filesystem::path draft =
      folder->path() / fmt::format(".kvtier-{:x}", hash_value(path.filename()));
  unlink(draft.c_str());
  Descriptor listener = NewSocket();
  if (listener && Call(bind, listener, draft) == 0 && chmod(draft.c_str(), mode) == 0 &&
      listen(listener.get(), SOMAXCONN) == 0 && rename(draft.c_str(), path.c_str()) == 0) {
    return listener;
  }
  const int error = errno;
  unlink(draft.c_str());
  return FailErrno("listen at", path.native(), error);
}

Descriptor Accept(const Descriptor& listener) {
  return Descriptor::Make(
      [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
}

Result<Descriptor> Connect(const std::filesystem::path& path) {
  const auto file = Descriptor::Open(path, O_PATH);
  KVTIER_TRY(file);
  return Connect(*file, path);
}

Result<Descriptor> Connect(const Descriptor& file, const std::filesystem::path& path) {
  Descriptor socket = NewSocket();
  if (socket && Call(connect, socket, file.path()) == 0) return socket;
  return FailErrno("connect to", path.native());
}

Result<uid_t> PeerUser(int socket) {
  return PeerOf(socket).map([](const ucred& peer) { return peer.uid; });
}

pid_t PeerProcess(int socket) { return PeerOf(socket).value_or(ucred{}).pid; }

}  // namespace kvtier
