#include "cli/bench/files.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "base/error.h"

namespace kvtier::bench {

Result<File> File::Open(const std::filesystem::path& path, int flags) {
  const int fd = open(path.c_str(), flags | O_CLOEXEC, 0600);
  if (fd < 0) return FailErrno("open", path.native());
  return File(path, fd);
}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

Result<> File::Transfer(Op op, std::span<const Piece> pieces) const {
  std::vector<iovec> vectors;
  vectors.reserve(pieces.size());
  for (const Piece& piece : pieces) vectors.push_back({piece.data, piece.size});

  auto offset = static_cast<off_t>(pieces.front().offset);
  for (std::span rest(vectors); !rest.empty();) {
    const int count = static_cast<int>(std::min<size_t>(rest.size(), IOV_MAX));
    const ssize_t moved = (op == Op::kPut ? pwritev : preadv)(fd_, rest.data(), count, offset);
    if (moved <= 0) {
      return FailErrno(op == Op::kPut ? "write" : "read", path_, moved < 0 ? errno : ENODATA);
    }
    offset += moved;
    for (auto left = static_cast<size_t>(moved); left > 0;) {
      iovec& head = rest.front();
      const size_t step = std::min(left, head.iov_len);
      head = {static_cast<std::byte*>(head.iov_base) + step, head.iov_len - step};
      left -= step;
      if (head.iov_len == 0) rest = rest.subspan(1);
    }
  }
  return {};
}

Result<> File::Sync() const {
  if (fdatasync(fd_) != 0) return FailErrno("sync", path_);
  return {};
}

Result<> File::SyncFilesystem() const {
  if (syncfs(fd_) != 0) return FailErrno("sync the filesystem of", path_);
  return {};
}

Result<> File::DropCache() const {
  const int error = posix_fadvise(fd_, 0, 0, POSIX_FADV_DONTNEED);
  if (error != 0) return FailErrno("drop the cached pages of", path_, error);
  return {};
}

Result<TempFolders> TempFolders::Make(const Paths& parents, std::string_view prefix) {
  TempFolders folders;
  for (const auto& parent : parents) {
    std::string name = parent / fmt::format("{}-XXXXXX", prefix);
    if (mkdtemp(name.data()) == nullptr) return FailErrno("make a folder in", parent.native());
    folders.paths_.emplace_back(name);
  }
  return folders;
}

TempFolders::~TempFolders() {
  for (const auto& path : paths_) {
    std::error_code error;
    std::filesystem::remove_all(path, error);
    if (error) fmt::print(stderr, "kvtier: cannot remove {}: {}\n", path.native(), error.message());
  }
}

Result<> TempFolders::Sync() const {
  for (const auto& path : paths_) {
    KVTIER_TRY(File::Open(path, O_RDONLY).and_then(&File::SyncFilesystem));
  }
  return {};
}

Result<> TempFolders::DropCache() const {
  for (const auto& path : paths_) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
      if (!entry.is_regular_file()) continue;
      KVTIER_TRY(File::Open(entry.path(), O_RDONLY).and_then(&File::DropCache));
    }
  }
  return {};
}

int TempFolders::DirectFlag() const {
  const bool supported = std::ranges::all_of(paths_, [](const auto& path) {
    return File::Open(path / "direct-probe", O_CREAT | O_WRONLY | O_DIRECT).has_value();
  });
  return supported ? O_DIRECT : 0;
}

}  // namespace kvtier::bench
