#pragma once

#include <sys/types.h>

#include <filesystem>

#include "base/descriptor.h"
#include "kvtier/status.h"

// Unix stream sockets at paths of any length. None of them blocks.

namespace kvtier {

/// Takes the place of any socket at `path`, and of nothing else, with its mode already set.
Result<Descriptor> Listen(const std::filesystem::path& path, mode_t mode);

/// Empty, with errno set, if no connection is waiting.
Descriptor Accept(const Descriptor& listener);

Result<Descriptor> Connect(const std::filesystem::path& path);
/// Connects to the socket that was at `path` when `file` was opened there, with O_PATH.
Result<Descriptor> Connect(const Descriptor& file, const std::filesystem::path& path);

/// The user at the other end, as the kernel vouches for it.
Result<uid_t> PeerUser(int socket);
/// Its process, or 0 if this PID namespace does not have that.
pid_t PeerProcess(int socket);

}  // namespace kvtier
