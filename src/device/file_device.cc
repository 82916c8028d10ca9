#include "device/file_device.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <mutex>
#include <utility>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/mapping.h"

namespace kvtier {
namespace {

constexpr int kPunchHole = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
constexpr auto kDeadWriterPatience = std::chrono::seconds(2);

int Fallocate(const Descriptor& file, int mode, Extent extent) {
  return static_cast<int>(TEMP_FAILURE_RETRY(fallocate(
      file.get(), mode, static_cast<off_t>(extent.offset), static_cast<off_t>(extent.size))));
}

class FileDevice final : public Device {
 public:
  FileDevice(std::filesystem::path path, Descriptor cached, Descriptor direct)
      : path_(std::move(path)),
        cached_(std::move(cached)),
        direct_(std::move(direct)),
        has_holes_(Fallocate(cached_, kPunchHole, {Size(), kPageBytes}) == 0) {}
  ~FileDevice() override {
    // A child that was forked a moment ago may not have closed its copies yet.
    flock(cached_.get(), LOCK_UN);
    flock(direct_.get(), LOCK_UN);
  }

  /// Read-only, and opened anew, so that they share none of this process's locks.
  [[nodiscard]] std::vector<int> Share() const override {
    const std::scoped_lock lock(share_mutex_);
    std::vector<int> shared;
    for (size_t i = 0; i < (direct_ ? 2U : 1U); ++i) {
      if (!readers_[i]) {
        auto file = Descriptor::Open(cached_.path(), O_RDONLY | (i == 0 ? 0 : O_DIRECT));
        if (!file) return {};
        readers_[i] = *std::move(file);
        posix_fadvise(readers_[i].get(), 0, 0, POSIX_FADV_RANDOM);
      }
      shared.push_back(readers_[i].get());
    }
    return shared;
  }

  [[nodiscard]] int descriptor(bool cached) const override {
    return cached || !direct_ ? cached_.get() : direct_.get();
  }
  [[nodiscard]] bool direct() const override { return static_cast<bool>(direct_); }
  [[nodiscard]] bool has_holes() const override { return has_holes_; }

  int64_t Transfer(const IoRequest& request) override {
    const int fd = descriptor(request.cached);
    const auto offset = static_cast<off_t>(request.offset);
    const bool write = request.kind == IoKind::kWrite;
    const ssize_t moved = (write ? pwritev : preadv)(
        fd, request.vectors.data(), static_cast<int>(request.vectors.size()), offset);
    if (moved < 0) return -errno;
    // Starting the writeback now keeps the drive busy, and leaves a later sync little to wait for.
    if (write && fd == cached_.get()) sync_file_range(fd, offset, moved, SYNC_FILE_RANGE_WRITE);
    return moved;
  }

  Result<> Sync() override {
    if (fdatasync(cached_.get()) != 0) return FailErrno("sync", path_.native());
    if (struct stat file{}; fstat(cached_.get(), &file) == 0 && file.st_nlink == 0) {
      return Fail(ErrorCode::kIo, "{} was deleted while the store was open", path_.native());
    }
    return {};
  }

  Result<> Back(Extent extent) override {
    if (Fallocate(cached_, 0, extent) == 0) return {};
    if (errno != EOPNOTSUPP && errno != ENOSYS) return FailErrno("grow", path_.native());
    const std::scoped_lock lock(size_mutex_);
    return extent.end() > Size() ? Resize(extent.end()) : Result<>();
  }

  Result<> Unback(Extent extent) override {
    const std::scoped_lock lock(size_mutex_);
    const uint64_t size = Size();
    if (extent.offset >= size) return {};
    if (has_holes_) {
      extent.size = std::min(extent.size, size - extent.offset);
      if (Fallocate(cached_, kPunchHole, extent) != 0) return FailErrno("shrink", path_.native());
      return {};
    }
    return extent.end() >= size ? Resize(extent.offset) : Result<>();
  }

  [[nodiscard]] uint64_t FreeBytes() const override {
    struct statvfs info{};
    if (fstatvfs(cached_.get(), &info) != 0 || info.f_blocks == 0) return UINT64_MAX;
    return uint64_t{info.f_bavail} * info.f_frsize;
  }

  [[nodiscard]] std::string Describe() const override {
    return fmt::format("{}{}", direct_ ? "direct" : "buffered", has_holes_ ? "" : ", no fallocate");
  }

 private:
  [[nodiscard]] uint64_t Size() const {
    return static_cast<uint64_t>(std::max<off_t>(lseek(cached_.get(), 0, SEEK_END), 0));
  }

  Result<> Resize(uint64_t size_bytes) {
    if (ftruncate(cached_.get(), static_cast<off_t>(size_bytes)) != 0) {
      return FailErrno("resize", path_.native());
    }
    return {};
  }

  const std::filesystem::path path_;
  const Descriptor cached_;
  const Descriptor direct_;
  const bool has_holes_;
  std::mutex size_mutex_;
  mutable std::mutex share_mutex_;
  mutable std::array<Descriptor, 2> readers_;
};

/// Some filesystems refuse O_DIRECT at open, and others at the first transfer.
Descriptor OpenDirect(const std::filesystem::path& path) {
  auto file = Descriptor::Open(path, O_RDWR | O_NOFOLLOW | O_DIRECT);
  if (!file) return {};
  const Mapping page(kPageBytes);
  if (pread(file->get(), page.data(), kPageBytes, 0) < 0 && errno == EINVAL) return {};
  return *std::move(file);
}

}  // namespace

Result<> AwaitDeadWriters(const Descriptor& file, const std::filesystem::path& path) {
  const Deadline patience = Now() + kDeadWriterPatience;
  for (Backoff backoff; flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;) {
    if (!backoff.Wait(patience)) {
      return Fail(ErrorCode::kIo, "an earlier process still has transfers in flight on {}",
                  path.native());
    }
  }
  return {};
}

Result<std::unique_ptr<Device>> OpenFileDevice(const std::filesystem::path& path, bool direct_io) {
  auto cached = Descriptor::Open(path, O_RDWR | O_CREAT | O_NOFOLLOW);
  KVTIER_TRY(cached);
  // Reads are coalesced already, and reading past them would fetch unrelated blocks.
  posix_fadvise(cached->get(), 0, 0, POSIX_FADV_RANDOM);
  Descriptor direct = direct_io ? OpenDirect(path) : Descriptor();
  KVTIER_TRY(AwaitDeadWriters(*cached, path));
  flock(cached->get(), LOCK_SH | LOCK_NB);
  flock(direct.get(), LOCK_SH | LOCK_NB);
  return std::make_unique<FileDevice>(path, *std::move(cached), std::move(direct));
}

Result<std::unique_ptr<Device>> AttachFileDevice(std::vector<Descriptor> descriptors) {
  descriptors.resize(2);
  return std::make_unique<FileDevice>("a shared drive", std::move(descriptors[0]),
                                      std::move(descriptors[1]));
}

}  // namespace kvtier
