// The device tests on the guest's second NVMe drive, whose contents they overwrite.

#include <unistd.h>

#include "base/error.h"
#include "device/device_suite.h"
#include "device/raw_device.h"

namespace kvtier {
namespace {

DeviceKind InGuest(const char* name, const char* path) {
  auto open = [path]() -> Result<std::unique_ptr<Device>> {
    if (access("/run/job/command", F_OK) != 0)
      return Fail(ErrorCode::kIo, "only `make test-guest` runs these tests");
    return OpenRawDevice(path, RawAccess::kClaim);
  };
  return {name, [open] { return open; }};
}

INSTANTIATE_TEST_SUITE_P(Nvme, AnyDevice,
                         testing::Values(InGuest("block", "/dev/nvme1n1"),
                                         InGuest("character", "/dev/ng1n1")));

}  // namespace
}  // namespace kvtier
