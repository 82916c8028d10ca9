#include "config/environment.h"

#include <pwd.h>

#include <filesystem>
#include <string>

#include "config/config_fixture.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

class ConfigEnvironment : public ConfigFixture {
 protected:
  [[nodiscard]] Environment Fake() const {
    return {
        .home = dir_ / "home",
        .uid = 1234,
        .system_root = dir_,
        .is_on_network = [](const fs::path& path) { return path.native().starts_with("/nfs"); }};
  }

  [[nodiscard]] uint64_t DefaultMiB() const { return Fake().DefaultMemoryBytes() >> 20; }

  void WriteMiB(const fs::path& file, uint64_t mebibytes) const {
    Write(file, std::to_string(mebibytes << 20) + "\n");
  }

  void JoinV2Group(const std::string& group) const {
    Write("proc/self/mountinfo",
          "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    Write("proc/self/cgroup", "0::" + group + "\n");
  }

  void JoinV1Group(const std::string& mounted, const std::string& group) const {
    Write("proc/self/mountinfo",
          "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n40 36 0:36 " + mounted +
              " /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
    Write("proc/self/cgroup", "5:cpu:/other\n4:memory:" + group + "\n0::/\n");
  }
};

TEST_F(ConfigEnvironment, MemoryIsFourGibibytesOrAQuarterOfTheMachine) {
  EXPECT_EQ(DefaultMiB(), 4096);
  Write("proc/meminfo", "MemTotal:       67108864 kB\nMemFree:  1024 kB\n");
  EXPECT_EQ(DefaultMiB(), 4096);
  Write("proc/meminfo", "MemTotal:        8388608 kB\n");
  EXPECT_EQ(DefaultMiB(), 2048);
}

TEST_F(ConfigEnvironment, TheTightestV2AncestorSetsTheMemory) {
  JoinV2Group("/pods/a:1");
  Write("sys/fs/cgroup/pods/a:1/memory.max", "max\n");
  WriteMiB("sys/fs/cgroup/pods/sibling/memory.max", 4);
  EXPECT_EQ(DefaultMiB(), 4096);
  WriteMiB("sys/fs/cgroup/pods/memory.max", 2048);
  EXPECT_EQ(DefaultMiB(), 512);
  WriteMiB("sys/fs/cgroup/pods/a:1/memory.high", 1024);
  EXPECT_EQ(DefaultMiB(), 256);
}

TEST_F(ConfigEnvironment, ANamespacedGroupIsTheMountItself) {
  JoinV2Group("/");
  WriteMiB("sys/fs/cgroup/memory.max", 400);
  EXPECT_EQ(DefaultMiB(), 100);
}

TEST_F(ConfigEnvironment, TheTightestV1AncestorSetsTheMemory) {
  JoinV1Group("/", "/jobs/a");
  Write("sys/fs/cgroup/memory/jobs/a/memory.limit_in_bytes", "9223372036854771712\n");
  WriteMiB("sys/fs/cgroup/memory/other/memory.limit_in_bytes", 4);
  EXPECT_EQ(DefaultMiB(), 4096);
  WriteMiB("sys/fs/cgroup/memory/jobs/memory.limit_in_bytes", 2048);
  EXPECT_EQ(DefaultMiB(), 512);
}

TEST_F(ConfigEnvironment, AV1ContainerSeesItsSubtreeAndItsHiddenAncestors) {
  JoinV1Group("/docker/abc", "/docker/abc/worker");
  WriteMiB("sys/fs/cgroup/memory/worker/memory.limit_in_bytes", 2048);
  EXPECT_EQ(DefaultMiB(), 512);
  Write("sys/fs/cgroup/memory/memory.stat", "cache 0\nhierarchical_memory_limit 1073741824\n");
  EXPECT_EQ(DefaultMiB(), 256);
}

TEST_F(ConfigEnvironment, TheCacheFolderFollowsAnAbsoluteXdgVariable) {
  Environment environment = Fake();
  environment.cache_home = "relative";
  EXPECT_EQ(environment.DefaultCacheDirectory(), dir_ / "home/.cache/kvtier");
  environment.cache_home = "/fast//cache/";
  EXPECT_EQ(environment.DefaultCacheDirectory().native(), "/fast/cache/kvtier");
}

TEST_F(ConfigEnvironment, TheCacheFolderLeavesTheNetwork) {
  Environment environment = Fake();
  environment.cache_home = "/nfs/cache";
  EXPECT_EQ(environment.DefaultCacheDirectory(), "/var/tmp/kvtier-1234");
}

TEST_F(ConfigEnvironment, TheCacheFolderNeedsNoHome) {
  Write("not-a-folder", "");
  Environment environment = Fake();
  for (const fs::path& home : {fs::path(), dir_ / "not-a-folder"}) {
    environment.home = home;
    EXPECT_EQ(environment.DefaultCacheDirectory(), "/var/tmp/kvtier-1234") << home;
  }
}

TEST_F(ConfigEnvironment, OnlyALeadingTildeIsAHome) {
  EXPECT_EQ(Fake().ExpandHome("~root/kv", {}), fs::path(getpwnam("root")->pw_dir) / "kv");
  EXPECT_EQ(Fake().ExpandHome("/a/~/kv", {}), "/a/~/kv");
  EXPECT_THROW(std::ignore = Environment().ExpandHome("~/kv", {}), Problem);
}

}  // namespace
}  // namespace kvtier::config
