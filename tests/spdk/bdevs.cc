// The device tests on a real SPDK. In the guest they take its NVMe drive, which must have been
// given to SPDK, and overwrite it. Elsewhere they take bdevs in memory and on a file.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"
#include "base/process.h"
#include "device/bdev.h"
#include "device/device_suite.h"

namespace kvtier {
namespace {

/// Empty outside the guest.
std::string GuestDrive() {
  const char* address = std::getenv("KVTIER_TEST_PCI");
  return address != nullptr && access("/run/job/command", F_OK) == 0 ? address : "";
}

SpdkConfig MakeConfig() {
  if (!GuestDrive().empty()) return {.pci = {GuestDrive()}, .memory_mb = 128};
  static const Descriptor image = MemoryFile("image", "").value();
  EXPECT_EQ(ftruncate(image.get(), kTestDeviceBytes), 0);
  static const Descriptor json =
      MemoryFile("json", fmt::format(R"({{"subsystems": [{{"subsystem": "bdev", "config": [
        {{"method": "bdev_aio_create", "params": {{"name": "aio", "filename": "{}", "block_size": 512}}}}
      ]}}]}})",
                                     image.path().native()))
          .value();
  return {.bdevs = {"malloc"},
          .json_config = json.path(),
          .ram_disk_mb = kTestDeviceBytes / kMiB,
          .reactor_mask = sysconf(_SC_NPROCESSORS_ONLN) > 1 ? "0x3" : "0x1",
          .memory_mb = 128,
          .huge_pages = false};
}

DeviceKind Bdev(const std::string& name) {
  auto open = [name]() -> Result<std::unique_ptr<Device>> {
    static const SpdkConfig config = MakeConfig();
    static void* const module = dlopen(KVTIER_SPDK_MODULE, RTLD_NOW);
    if (module == nullptr) return Fail(ErrorCode::kIo, "{} does not load", KVTIER_SPDK_MODULE);
    return static_cast<const SpdkModule*>(dlsym(module, "kvtier_spdk"))->open(config, name);
  };
  return {name, [open] { return open; }, /*has_io_uring=*/false};
}

INSTANTIATE_TEST_SUITE_P(Spdk, AnyDevice,
                         testing::ValuesIn(GuestDrive().empty()
                                               ? std::vector{Bdev("malloc"), Bdev("aio")}
                                               : std::vector{Bdev("NVMe0n1")}));

}  // namespace
}  // namespace kvtier
