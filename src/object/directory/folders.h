#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <functional>
#include <string>
#include <string_view>
#include <tl/expected.hpp>

#include "base/descriptor.h"

// System calls relative to an open folder. None follows a symbolic link, and none believes an NFS
// client that remembers a name as missing.

namespace kvtier {

/// A value or an errno.
template <typename T = void>
using SysResult = tl::expected<T, int>;

inline tl::unexpected<int> Errno(int error = errno) { return tl::unexpected(error); }

enum class IfMissing : uint8_t { kFail, kCreate };

/// All but the last part of a name.
std::string_view FolderOf(std::string_view name);

/// statx() of `leaf`, or of `at` itself if that is "". `sync` is one of AT_STATX_*.
SysResult<struct statx> Inspect(const Descriptor& at, const char* leaf, int sync);

/// Asks the server whether `folder` has changed. If so, the client forgets the names in it.
SysResult<> Refresh(const Descriptor& folder);

/// Does not wait for a FIFO's other end, and creates with mode 0600.
SysResult<Descriptor> OpenIn(const Descriptor& folder, const char* leaf, int flags);

/// Opens with O_PATH, which costs no round trip, and creates with mode 0700.
SysResult<Descriptor> EnterFolder(const Descriptor& parent, const std::string& leaf,
                                  IfMissing if_missing);
/// The same for folders joined by "/". With none it opens `root` again.
SysResult<Descriptor> EnterFolders(const Descriptor& root, std::string_view folders,
                                   IfMissing if_missing);

/// Refreshes `root` and each of `folders`, as far as they exist.
void RefreshFolders(const Descriptor& root, std::string_view folders);

/// Takes a leaf and its DT_* type.
using EntryVisitor = std::function<SysResult<>(const char* leaf, unsigned char type)>;

/// Visits what the server has in `folder` now, until `visit` fails.
SysResult<> ReadFolder(const Descriptor& folder, const EntryVisitor& visit);

}  // namespace kvtier
