#include "device/block_device.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <utility>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"

namespace kvtier {
namespace {

constexpr auto kClaimPatience = std::chrono::seconds(2);

}  // namespace

Result<BlockDevice::Opened> BlockDevice::Open(const std::filesystem::path& path, int flags) {
  auto reader = Descriptor::Open(path, O_RDONLY | O_DIRECT);
  KVTIER_TRY(reader);
  uint64_t size_bytes = 0;
  int sector_bytes = 0;
  if (ioctl(reader->get(), BLKGETSIZE64, &size_bytes) != 0 ||
      ioctl(reader->get(), BLKSSZGET, &sector_bytes) != 0) {
    return FailErrno("measure", path.native());
  }
  if (std::cmp_greater(sector_bytes, kPageBytes)) {
    return Fail(ErrorCode::kIo, "{} has sectors of {} bytes, and the limit is {}", path.native(),
                sector_bytes, kPageBytes);
  }
  // The writes of a process that was killed can outlive it. They keep its claim until they end.
  const Deadline patience = Now() + kClaimPatience;
  int file = -1;
  for (Backoff backoff; (file = open(reader->path().c_str(), flags | O_DIRECT | O_CLOEXEC)) < 0;) {
    if (errno != EBUSY) return FailErrno("open", path.native());
    if (backoff.Wait(patience)) continue;
    return Fail(ErrorCode::kUnavailable,
                "{} is in use: it or a partition of it is mounted, is swap, is part of a RAID or "
                "LVM volume, or belongs to another store",
                path.native());
  }
  return Opened{path, Descriptor(file), *std::move(reader), RoundDown(size_bytes, kPageBytes)};
}

int64_t BlockDevice::Transfer(const IoRequest& request) {
  const ssize_t moved = (request.kind == IoKind::kWrite ? pwritev : preadv)(
      opened_.file.get(), request.vectors.data(), static_cast<int>(request.vectors.size()),
      static_cast<off_t>(request.offset));
  return moved < 0 ? -errno : moved;
}

Result<> BlockDevice::Sync() {
  if (fdatasync(opened_.file.get()) != 0) return FailErrno("sync", opened_.path.native());
  return {};
}

}  // namespace kvtier
