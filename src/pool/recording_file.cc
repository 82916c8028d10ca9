#include "pool/recording_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"

namespace kvtier {
namespace {

constexpr uint64_t kRecordingFloorBytes = 64 * kMiB;

}  // namespace

Result<RecordingFile> RecordingFile::Open(const RecordingConfig& config, std::string_view mark) {
  const std::string& path = config.path.native();
  auto file = Descriptor::Open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NOCTTY);
  KVTIER_TRY(file);
  const int fd = file->get();
  if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FailErrno("lock", path);
    return Fail(ErrorCode::kUnavailable, "another pool is recording to {}", path);
  }
  struct stat about{};
  if (fstat(fd, &about) != 0) return FailErrno("examine", path);
  if (!S_ISREG(about.st_mode) || about.st_uid != geteuid())
    return Fail(ErrorCode::kIo, "{} is not a plain file of this user's", path);

  std::string first(mark.size(), '\0');
  const ssize_t got = pread(fd, first.data(), first.size(), 0);
  if (got < 0) return FailErrno("read", path);
  first.resize(got);
  if (!mark.starts_with(first)) {
    return Fail(ErrorCode::kIo, "{} is not a recording of this format; choose another path", path);
  }
  if (fchmod(fd, S_IRUSR | S_IWUSR) != 0) return FailErrno("protect", path);
  return RecordingFile(*std::move(file), config, about.st_size);
}

Result<> RecordingFile::Empty() {
  if (ftruncate(file_.get(), 0) != 0) return FailErrno("empty", path_);
  size_ = 0;
  return {};
}

Result<> RecordingFile::Append(std::span<const std::byte> bytes) {
  struct statvfs disk{};
  if (fstatvfs(file_.get(), &disk) == 0 && disk.f_blocks > 0 &&
      disk.f_bavail * disk.f_frsize < kRecordingFloorBytes + bytes.size()) {
    return Fail(ErrorCode::kIo, "the disk of {} is nearly full", path_);
  }
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t wrote =
        pwrite(file_.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(size_ + done));
    if (wrote <= 0) {
      const int error = wrote < 0 ? errno : ENOSPC;
      // If this fails too, the next append writes over the fragment.
      [[maybe_unused]] const int cut = ftruncate(file_.get(), static_cast<off_t>(size_));
      return FailErrno("write", path_, error);
    }
    done += wrote;
  }
  size_ += bytes.size();
  return {};
}

}  // namespace kvtier
