#include "device/raw_device.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <utility>

#include "base/error.h"
#include "device/block_device.h"
#include "device/nvme_device.h"

namespace kvtier {

Result<std::unique_ptr<Device>> OpenRawDevice(const std::filesystem::path& path, RawAccess access) {
  struct stat node{};
  if (stat(path.c_str(), &node) != 0) return FailErrno("find", path.native());
  if (S_ISCHR(node.st_mode)) return OpenNvmeDevice(path, node.st_rdev, access);
  if (!S_ISBLK(node.st_mode)) return Fail(ErrorCode::kIo, "{} is not a device", path.native());
  auto opened = BlockDevice::Open(path, access == RawAccess::kClaim ? O_RDWR | O_EXCL : O_RDONLY);
  KVTIER_TRY(opened);
  return std::make_unique<BlockDevice>(*std::move(opened));
}

}  // namespace kvtier
