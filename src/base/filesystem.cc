#include "base/filesystem.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/descriptor.h"
#include "base/error.h"

namespace kvtier {

bool IsOnNetworkFilesystem(const std::filesystem::path& path) {
  constexpr uint32_t kLustre = 0x0BD00BD0;
  constexpr uint32_t kGpfs = 0x47504653;
  constexpr uint32_t kBeeGfs = 0x19830326;
  constexpr std::array<uint32_t, 10> kNetwork = {
      NFS_SUPER_MAGIC,  SMB_SUPER_MAGIC,  CIFS_SUPER_MAGIC,
      SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC, AFS_FS_MAGIC,
      AFS_SUPER_MAGIC,  kLustre,          kGpfs,
      kBeeGfs};
  struct statfs info{};
  for (auto at = path; statfs(at.c_str(), &info) != 0; at = at.parent_path()) {
    if (!at.has_relative_path()) return false;
  }
  return std::ranges::count(kNetwork, static_cast<uint32_t>(info.f_type)) > 0;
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
