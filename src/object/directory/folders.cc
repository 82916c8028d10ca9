#include "object/directory/folders.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

namespace kvtier {

std::string_view FolderOf(std::string_view name) {
  const size_t slash = name.rfind('/');
  return name.substr(0, slash == std::string_view::npos ? 0 : slash);
}

SysResult<struct statx> Inspect(const Descriptor& at, const char* leaf, int sync) {
  constexpr unsigned kWanted =
      STATX_TYPE | STATX_MODE | STATX_UID | STATX_NLINK | STATX_INO | STATX_SIZE | STATX_MTIME;
  struct statx info{};
  if (statx(at.get(), leaf, sync | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, kWanted, &info) != 0) {
    return Errno();
  }
  return info;
}

SysResult<> Refresh(const Descriptor& folder) {
  KVTIER_TRY(Inspect(folder, "", AT_STATX_FORCE_SYNC));
  return {};
}

SysResult<Descriptor> OpenIn(const Descriptor& folder, const char* leaf, int flags) {
  constexpr int kAlways = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  const int fd = TEMP_FAILURE_RETRY(openat(folder.get(), leaf, flags | kAlways, S_IRUSR | S_IWUSR));
  if (fd < 0) return Errno();
  return Descriptor(fd);
}

SysResult<Descriptor> EnterFolder(const Descriptor& parent, const std::string& leaf,
                                  IfMissing if_missing) {
  const auto enter = [&] { return OpenIn(parent, leaf.c_str(), O_PATH | O_DIRECTORY); };
  if (auto folder = enter(); folder || folder.error() != ENOENT) return folder;
  if (if_missing == IfMissing::kCreate) {
    if (mkdirat(parent.get(), leaf.c_str(), S_IRWXU) == 0) return enter();
    if (errno != EEXIST) return Errno();
  }
  KVTIER_TRY(Refresh(parent));
  return enter();
}

SysResult<Descriptor> EnterFolders(const Descriptor& root, std::string_view folders,
                                   IfMissing if_missing) {
  if (folders.empty()) return EnterFolder(root, ".", IfMissing::kFail);
  Descriptor at;
  for (const std::string_view part : Split(folders, '/')) {
    auto next = EnterFolder(at ? at : root, std::string(part), if_missing);
    KVTIER_TRY(next);
    at = std::move(*next);
  }
  return at;
}

void RefreshFolders(const Descriptor& root, std::string_view folders) {
  if (!folders.empty()) RefreshFolders(root, FolderOf(folders));
  (void)EnterFolders(root, folders, IfMissing::kFail).and_then(Refresh);
}

SysResult<> ReadFolder(const Descriptor& folder, const EntryVisitor& visit) {
  const auto listing = OpenIn(folder, ".", O_RDONLY | O_DIRECTORY);
  KVTIER_TRY(listing);
  // A cached listing can outlive a change that came within one tick of the server's clock.
  (void)posix_fadvise(listing->get(), 0, 0, POSIX_FADV_DONTNEED);
  std::vector<char> buffer(64 * kKiB);
  while (true) {
    const ssize_t got = getdents64(listing->get(), buffer.data(), buffer.size());
    if (got < 0) return Errno();
    if (got == 0) return {};
    for (ssize_t at = 0; at < got;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + at);
      KVTIER_TRY(visit(entry->d_name, entry->d_type));
      at += entry->d_reclen;
    }
  }
}

}  // namespace kvtier
