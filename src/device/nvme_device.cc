#include "device/nvme_device.h"

#include <fcntl.h>
#include <liburing.h>
#include <linux/nvme_ioctl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "base/mapping.h"
#include "device/block_device.h"
#include "device/file_device.h"

namespace kvtier {
namespace {

// From the NVM Command Set specification.
constexpr uint8_t kNvmWrite = 0x01;
constexpr uint8_t kNvmRead = 0x02;
constexpr uint8_t kAdminIdentify = 0x06;
constexpr size_t kFormatInUseAt = 26;
constexpr size_t kFormatsAt = 128;

/// Well within the 65,536 sectors that a command can name.
constexpr uint64_t kMaxCommandBytes = 4 * kMiB;

struct NvmeNamespace {
  uint32_t id = 0;
  uint32_t sector_bytes = 0;
  uint64_t command_bytes = 0;  ///< The most that one may move.
};

/// The kernel keeps mounts out only of the namespace's block device, so that is what is claimed.
/// Syncs, and the reads of attached stores, go there too.
class NvmeDevice final : public BlockDevice {
 public:
  NvmeDevice(Opened block, Descriptor file, NvmeNamespace name_space)
      : BlockDevice(std::move(block)), file_(std::move(file)), namespace_(name_space) {}

  [[nodiscard]] int descriptor(bool /*cached*/) const override { return file_.get(); }
  [[nodiscard]] bool takes_commands() const override { return true; }

  uint64_t PrepareCommand(const IoRequest& request, io_uring_sqe& entry) const override {
    nvme_uring_cmd command{};
    const auto [bytes, vectored] = Fill(request, command);
    io_uring_prep_rw(IORING_OP_URING_CMD, &entry, file_.get(), nullptr, 0, 0);
    entry.cmd_op = vectored ? NVME_URING_CMD_IO_VEC : NVME_URING_CMD_IO;
    std::memcpy(reinterpret_cast<char*>(&entry) + offsetof(io_uring_sqe, cmd), &command,
                sizeof(command));
    return bytes;
  }

  int64_t Transfer(const IoRequest& request) override {
    nvme_passthru_cmd64 command{};
    const auto [bytes, vectored] = Fill(request, command);
    const int status =
        ioctl(file_.get(), vectored ? NVME_IOCTL_IO64_CMD_VEC : NVME_IOCTL_IO64_CMD, &command);
    return status == 0 ? static_cast<int64_t>(bytes) : status < 0 ? -errno : -EIO;
  }

  [[nodiscard]] std::string Describe() const override { return "NVMe passthrough"; }

 private:
  /// Takes as many whole vectors as one command may, or else the start of the first. Returns how
  /// many bytes that is, and whether the command points at vectors.
  template <typename Command>
  std::pair<uint64_t, bool> Fill(const IoRequest& request, Command& command) const {
    const std::span<const iovec> vectors = request.vectors;
    uint64_t bytes = std::min<uint64_t>(vectors.front().iov_len, namespace_.command_bytes);
    uint32_t count = 1;
    while (count < vectors.size() && bytes + vectors[count].iov_len <= namespace_.command_bytes)
      bytes += vectors[count++].iov_len;
    const uint64_t sector = request.offset / namespace_.sector_bytes;
    command.opcode = request.kind == IoKind::kWrite ? kNvmWrite : kNvmRead;
    command.nsid = namespace_.id;
    command.addr = reinterpret_cast<uintptr_t>(count > 1 ? vectors.data() : vectors[0].iov_base);
    command.data_len = count > 1 ? count : static_cast<uint32_t>(bytes);
    command.cdw10 = static_cast<uint32_t>(sector);
    command.cdw11 = static_cast<uint32_t>(sector >> 32);
    command.cdw12 = static_cast<uint32_t>(bytes / namespace_.sector_bytes - 1);
    return {bytes, count > 1};
  }

  const Descriptor file_;
  const NvmeNamespace namespace_;
};

std::string NumberText(dev_t number) { return fmt::format("{}:{}", major(number), minor(number)); }

uint64_t QueueLimit(const std::filesystem::path& in_sysfs, const char* name) {
  const std::string text = ReadFile(in_sysfs / "queue" / name).value_or("");
  uint64_t limit = 0;
  std::from_chars(text.data(), text.data() + text.size(), limit);
  return limit;
}

Result<NvmeNamespace> Identify(const Descriptor& file, const std::filesystem::path& path,
                               const std::filesystem::path& in_sysfs) {
  const int id = ioctl(file.get(), NVME_IOCTL_ID);
  const Mapping page(kPageBytes);
  nvme_passthru_cmd command{.opcode = kAdminIdentify,
                            .nsid = static_cast<uint32_t>(id),
                            .addr = reinterpret_cast<uintptr_t>(page.data()),
                            .data_len = kPageBytes};
  if (const int status = id < 0 ? id : ioctl(file.get(), NVME_IOCTL_ADMIN_CMD, &command);
      status != 0) {
    return Fail(ErrorCode::kIo,
                "cannot send NVMe commands to {}: {}. Before Linux 6.2 they need CAP_SYS_ADMIN; "
                "the block device does not",
                path.native(), ErrnoText(status < 0 ? errno : EIO));
  }
  const auto in_use = Load<uint8_t>(page.data() + kFormatInUseAt);
  const size_t index = (in_use & 0x0FU) | (in_use & 0x60U) >> 1U;
  const std::byte* format = page.data() + kFormatsAt + 4 * index;
  if (Load<uint16_t>(format) != 0) {
    return Fail(ErrorCode::kIo, "{} keeps metadata with each sector; use its block device instead",
                path.native());
  }
  // The kernel does not split a command, and each page of memory may be a segment.
  const uint64_t command_bytes =
      std::min({QueueLimit(in_sysfs, "max_hw_sectors_kb") * kKiB,
                QueueLimit(in_sysfs, "max_segments") * kPageBytes, kMaxCommandBytes});
  return NvmeNamespace{command.nsid, 1U << Load<uint8_t>(format + 2),
                       std::max(RoundDown(command_bytes, kPageBytes), kPageBytes)};
}

}  // namespace

Result<std::unique_ptr<Device>> OpenNvmeDevice(const std::filesystem::path& path, dev_t number,
                                               RawAccess access) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path known_as = fs::canonical("/sys/dev/char/" + NumberText(number), error);
  if (error || read_symlink(known_as / "subsystem", error).filename() != "nvme-generic") {
    return Fail(ErrorCode::kIo,
                "{} is neither a block device nor an NVMe namespace, such as /dev/ng0n1",
                path.native());
  }
  const std::string twin = "nvme" + known_as.filename().native().substr(std::strlen("ng"));
  const fs::path in_sysfs = "/sys/block/" + twin;
  const fs::path twin_path = "/dev/" + twin;
  if (struct stat node{}; stat(twin_path.c_str(), &node) != 0 ||
                          ReadFile(in_sysfs / "dev") != NumberText(node.st_rdev) + '\n') {
    return Fail(ErrorCode::kIo, "{} also needs its block device at {}, to keep other users out",
                path.native(), twin_path.native());
  }
  const bool claims = access == RawAccess::kClaim;
  auto block = BlockDevice::Open(twin_path, claims ? O_RDONLY | O_EXCL : O_RDONLY);
  KVTIER_TRY(block);
  auto file = Descriptor::Open(path, claims ? O_RDWR : O_RDONLY);
  KVTIER_TRY(file);
  if (claims) KVTIER_TRY(AwaitDeadWriters(*file, path));
  const auto name_space = Identify(*file, path, in_sysfs);
  KVTIER_TRY(name_space);
  return std::make_unique<NvmeDevice>(*std::move(block), *std::move(file), *name_space);
}

}  // namespace kvtier
