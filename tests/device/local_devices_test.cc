// The device tests on a file, and on a loop device, which needs root.

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "base/process.h"
#include "base/random.h"
#include "device/device_suite.h"
#include "device/file_device.h"
#include "device/raw_device.h"

namespace kvtier {
namespace {

using DeviceOpener = std::function<Result<std::unique_ptr<Device>>()>;

DeviceOpener MakeFile() {
  const std::shared_ptr<std::filesystem::path> path(
      new std::filesystem::path(fmt::format("{}/kvtier-device-{}", testing::TempDir(), RandomId())),
      [](const std::filesystem::path* its) {
        unlink(its->c_str());
        delete its;
      });
  return [path] { return OpenFileDevice(*path, true); };
}

/// The kernel takes the device away when its last descriptor is closed.
Result<Descriptor> AttachLoop(uint32_t sector_bytes) {
  const auto file = MemoryFile("kvtier-loop", "");
  const auto control = Descriptor::Open("/dev/loop-control", O_RDWR);
  KVTIER_TRY(file);
  KVTIER_TRY(control);
  if (ftruncate(file->get(), kTestDeviceBytes) != 0) return FailErrno("grow", "a file");
  const loop_config settings{.fd = static_cast<uint32_t>(file->get()),
                             .block_size = sector_bytes,
                             .info = {.lo_flags = LO_FLAGS_AUTOCLEAR}};
  while (true) {
    auto loop = Descriptor::Open(
        fmt::format("/dev/loop{}", ioctl(control->get(), LOOP_CTL_GET_FREE)), O_RDWR);
    if (!loop || ioctl(loop->get(), LOOP_CONFIGURE, &settings) == 0) return loop;
    if (errno != EBUSY) return FailErrno("set up", "a loop device");
  }
}

DeviceOpener MakeLoop(uint32_t sector_bytes) {
  return [loop = std::make_shared<Result<Descriptor>>(AttachLoop(sector_bytes))] {
    return loop->and_then(
        [](const Descriptor& its) { return OpenRawDevice(its.path(), RawAccess::kClaim); });
  };
}

INSTANTIATE_TEST_SUITE_P(Local, AnyDevice,
                         testing::Values(DeviceKind{"file", MakeFile},
                                         DeviceKind{"loop512", [] { return MakeLoop(512); }},
                                         DeviceKind{"loop4096", [] { return MakeLoop(4096); }}));

}  // namespace
}  // namespace kvtier
