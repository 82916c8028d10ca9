#include "config/config_fixture.h"

namespace kvtier::config {
namespace {

using ConfigRaw = ConfigFixture;

TEST_F(ConfigRaw, APathInDevIsADeviceEvenWhileItIsMissing) {
  const auto tier = [this](std::string_view keys) {
    return Accepted(Load(WithDisk(keys))).tiers[0];
  };
  EXPECT_TRUE(tier("path: /dev/absent").raw);
  EXPECT_EQ(tier("path: /dev/absent").state_dir, dir_ / "home/.cache/kvtier/devices");
  EXPECT_TRUE(tier("path: /volume, raw: true").raw);
  EXPECT_FALSE(tier("path: /dev/shm/kv").raw);
  EXPECT_FALSE(tier("path: /dev/shm").raw);
  EXPECT_FALSE(tier("path: /devices/kv").raw);
}

TEST_F(ConfigRaw, SettingsSurviveBeingWrittenOut) {
  for (const char* keys :
       {"paths: [/dev/a, /dev/b], state_dir: state, stripe_kb: 128", "path: /dev/a, raw: false",
        "spdk: {pci: ['0000:47:00.0', '10000:01:00.0'], controller: c, reactor_mask: 0x30}",
        "spdk: {bdev: [a, b], ram_disk_mb: 64, memory_mb: 128, huge_pages: false}",
        "spdk: {bdev: a, json_config: spdk.json}"}) {
    const Config config = Accepted(Load(WithDisk(keys)));
    EXPECT_EQ(Accepted(ParseConfig(FormatConfig(config))), config) << keys;
  }
}

TEST_F(ConfigRaw, MistakesAreNamed) {
  ExpectRefused(3,
                {{WithDisk("paths: [/dev/a, /mnt/b]"), "both devices and directories"},
                 {WithDisk("path: /dev/a, mount: /dev"), "takes no mount"},
                 {WithDisk("path: /mnt/a, state_dir: /b"), "state_dir is for a tier of devices"},
                 {WithDisk("path: /dev/a, stripe_kb: 1"), "stripe_kb is 1"},
                 {WithDisk("path: /dev/a, spdk: {pci: '0000:47:00.0'}"), "both path and spdk"},
                 {WithDisk("spdk: {}"), "spdk needs pci"},
                 {WithDisk("spdk: {bdev: a}"), "spdk needs pci"},
                 {WithDisk("spdk: {pci: '47:00.0'}"), "must be an address such as"},
                 {WithDisk("spdk: {pci: ['0000:47:00.0', '0000:47:00.0']}"), "is named twice"},
                 {WithDisk("spdk: {pci: '0000:47:00.0', reactor_mask: 0x0}"), "hexadecimal mask"},
                 {WithDisk("spdk: {pci: '0000:47:00.0', ram_disk_mb: 64}"), "cannot go with pci"},
                 {WithDisk("spdk: {bdev: 'a b', ram_disk_mb: 64}"), "with no space"},
                 {WithDisk("spdk: {bdevs: a}"), "did you mean \"bdev\""}});
  ExpectRefused(4, {{WithDisk("spdk: {pci: '0000:47:00.0'}") +
                         "    - {name: b, type: nvme, enabled: true, spdk: {pci: '0000:48:00.0'}}",
                     "both use SPDK"}});
}

}  // namespace
}  // namespace kvtier::config
