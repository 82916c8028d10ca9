#include "base/filesystem.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/mount_patience.h"
#include "base/mounts.h"

namespace kvtier {
namespace {

namespace fs = std::filesystem;

/// The first mount on the way to `path` at which a lookup could hang. It touches none such.
std::optional<fs::path> FirstRemoteMount(const fs::path& path, const std::vector<Mount>& mounts) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  const fs::path whole = absolute(path, error);
  std::deque<fs::path> rest(whole.begin(), whole.end());
  fs::path at;
  for (int links = 0; !rest.empty() && links < kMaxLinks;) {
    const fs::path part = std::move(rest.front());
    rest.pop_front();
    if (part.empty() || part == ".") continue;
    at = part == ".." ? at.parent_path() : at / part;
    const auto is_remote = [&](const Mount& mount) {
      const bool has_daemon = mount.type == "autofs" || mount.type.starts_with("fuse");
      return mount.point == at && (mount.IsNetwork() || (has_daemon && at != "/"));
    };
    if (std::ranges::any_of(mounts, is_remote)) return at;
    if (const fs::path target = read_symlink(at, error); !error) {
      rest.insert(rest.begin(), target.begin(), target.end());
      at = at.parent_path();
      ++links;
    }
  }
  return std::nullopt;
}

bool ResolvesToNetwork(const fs::path& path) {
  const auto nearest = OpenNearestFolder(path);
  if (!nearest) return true;
  const auto mounts = MountsUnder(nearest->folder);
  return !mounts || mounts->empty() || mounts->front().IsNetwork() ||
         mounts->front().type == "autofs";
}

}  // namespace

bool IsOnNetworkFilesystem(const fs::path& path) {
  constexpr auto kPatience = std::chrono::seconds(1);
  const auto mounts = ReadMounts();
  const auto remote = mounts ? FirstRemoteMount(path, *mounts) : std::nullopt;
  if (!remote) return false;

  // Only the server knows whether the rest is a link back to a local drive, as ~/.cache often is.
  return AskMount(*remote, Now() + kPatience, [path] { return ResolvesToNetwork(path); })
      .value_or(true);
}

Result<> MakePrivateDirectory(const std::filesystem::path& path) {
  std::filesystem::path partial;
  for (const auto& part : path) {
    partial /= part;
    if (mkdir(partial.c_str(), S_IRWXU) == 0) {
      // An ancestor that may be entered but not read cannot be synced, and is still usable.
      (void)SyncDirectory(partial / "..");
    } else if (errno != EEXIST) {
      return FailErrno("create", partial.native());
    }
  }
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0) return FailErrno("inspect", path.native());
  if (!S_ISDIR(info.st_mode)) return Fail(ErrorCode::kIo, "{} is not a directory", path.native());
  if (info.st_uid != geteuid()) {
    return Fail(ErrorCode::kIo, "{} belongs to user {}; choose a directory of your own",
                path.native(), info.st_uid);
  }
  if ((info.st_mode & (S_IRWXG | S_IRWXO)) != 0 && chmod(path.c_str(), S_IRWXU) != 0) {
    return FailErrno("make private", path.native());
  }
  return {};
}

Result<std::string> ReadFile(const std::filesystem::path& path) {
  const auto file = Descriptor::Open(path, O_RDONLY);
  KVTIER_TRY(file);
  std::string contents;
  std::array<char, 16384> buffer{};
  while (true) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(file->get(), buffer.data(), buffer.size()));
    if (got < 0) return FailErrno("read", path.native());
    if (got == 0) return contents;
    contents.append(buffer.data(), static_cast<size_t>(got));
  }
}

Result<std::string> ReadFileIfAny(const std::filesystem::path& path) {
  if (access(path.c_str(), F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR)) return "";
  return ReadFile(path);
}

Result<> WriteFileDurably(const std::filesystem::path& path, std::string_view contents, int flags) {
  const auto file = Descriptor::Open(path, O_WRONLY | O_CREAT | flags);
  KVTIER_TRY(file);
  while (!contents.empty()) {
    const ssize_t wrote = TEMP_FAILURE_RETRY(write(file->get(), contents.data(), contents.size()));
    if (wrote < 0) return FailErrno("write", path.native());
    contents.remove_prefix(static_cast<size_t>(wrote));
  }
  if (fsync(file->get()) != 0) return FailErrno("sync", path.native());
  return SyncDirectory(path.parent_path());
}

Result<> ReplaceFileDurably(const std::filesystem::path& path, std::string_view contents) {
  const std::string draft = path.native() + ".new";
  KVTIER_TRY(WriteFileDurably(draft, contents, O_TRUNC));
  if (rename(draft.c_str(), path.c_str()) != 0) return FailErrno("replace", path.native());
  return SyncDirectory(path.parent_path());
}

Result<> SyncDirectory(const std::filesystem::path& path) {
  const auto directory = Descriptor::Open(path, O_RDONLY | O_DIRECTORY);
  KVTIER_TRY(directory);
  if (fsync(directory->get()) != 0) return FailErrno("sync", path.native());
  return {};
}

}  // namespace kvtier
