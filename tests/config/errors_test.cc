#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>
#include <string>

#include "config/config_fixture.h"
#include "config/yaml_tree.h"

namespace kvtier::config {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

using ConfigErrors = ConfigFixture;

TEST_F(ConfigErrors, AFileGetsItsLineAndTextGetsTheKeyPath) {
  const std::string text =
      WithMemory("") + "    - name: nvme\n      type: nvme\n      capcity_gb: 1";
  const std::string message =
      R"(unknown key "capcity_gb" in tier "nvme" (did you mean "capacity_gb"?))";
  EXPECT_EQ(Refusal(Load(text)), "kvtier.yaml:6: " + message);
  EXPECT_EQ(Refusal(ParseConfig(text)), "storage.tiers[1].capcity_gb: " + message);
}

TEST_F(ConfigErrors, RulesAcrossKeysPointAtTheOffendingKey) {
  const std::string tier = "storage:\n  tiers:\n  - name: a\n    type: nvme\n    enabled: true\n";
  ExpectRefused(3, {{tier, "tier \"a\" needs a path"}});
  ExpectRefused(
      8, {{tier + "    path: /a\n    high_watermark: 0.5\n    low_watermark: 0.6\n",
           "low_watermark is 0.6, but must be at most high_watermark, which is 0.5"},
          {tier + "    path: /a\n  - type: memory\n    name: a\n", "duplicate tier name \"a\""},
          {tier + "    paths:\n    - /a\n    - /b/../a/\n", "\"/a\" is named twice"}});
  EXPECT_THAT(Refusal(ParseConfig(WithDisk("paths: [/a, /a]"))),
              StartsWith("storage.tiers[0].paths[1]: "));
  EXPECT_THAT(Refusal(ParseConfig("storage: {fallback_local: {path: [/a, /a]}}")),
              StartsWith("storage.fallback_local.path[1]: "));
}

TEST_F(ConfigErrors, ADirectoryIsOneDirectoryThroughASymlink) {
  std::filesystem::create_directory("real");
  std::filesystem::create_directory_symlink("real", "link");
  ExpectRefused(4, {{WithDisk("path: real/kv") +
                         "    - {name: b, type: nvme, enabled: true, path: link/kv}\n",
                     "named twice: tier \"disk\" already uses it"}});
}

TEST_F(ConfigErrors, UnknownAndMisplacedKeysGetAHint) {
  ExpectRefused(1,
                {{"Storage: {}", "did you mean \"storage\"?"},
                 {"storge: &unused {}", "did you mean \"storage\"?"},
                 {"tiers: []", "it belongs directly under storage"},
                 {"storage: {call_s: 1}", "it belongs under storage.timeouts"},
                 {"storage: {timeouts: {zzz: 1}}", "the choices are call_s, per_gb_s, flush_s"},
                 {"storage: {fallback_local: {scope: a}}", "not apply to storage.fallback_local"},
                 {"storage: {\"\\0\xff\": 1}", "unknown key \"\\x00\uFFFD\""}});
  ExpectRefused(3, {{WithMemory("capacity: 1"), "did you mean \"capacity_gb\"?"},
                    {WithMemory("path: /a"), "it belongs in a filesystem, nvme, nfs or ontap tier"},
                    {WithDisk("path: /a, prefault: true"), "it belongs in a memory tier"},
                    {WithTier("name: a, tpye: nvme"), "did you mean \"type\"?"}});
}

TEST_F(ConfigErrors, AClusterThatCouldNotWorkIsRefused) {
  ExpectRefused(
      1, {{"cluster: {}", "needs a master"},
          {"cluster: {master: localhost}", "must be HOST:PORT"},
          {"cluster: {master: 'localhost:70000'}", "must be HOST:PORT"},
          {"cluster: {master: 'localhost:1', address: 'a:1'}", "takes no port"},
          {"cluster: {master: 'a:1', address: 0.0.0.0, tls: false}", "peers cannot dial"},
          {"cluster: {master: 'a:1', tls: true}", "a map with ca_file"},
          {"cluster: {master: 'a:1', tls: {ca_file: /a}}", "needs a cert_file"},
          {"cluster: {master: 'localhost:1', replicas: 9}", "from 1 to 8"},
          {"cluster: {master: 'localhost:1', afinity: same}", "did you mean \"affinity\"?"}});
}

TEST_F(ConfigErrors, NothingLeavesLoopbackUnprotected) {
  ExpectRefused(1, {{"cluster: {master: '10.0.0.1:1'}", "beyond loopback"},
                    {"cluster: {master: '127.0.0.1.example:1'}", "beyond loopback"},
                    {"cluster: {master: '[::1]:1', listen: 0.0.0.0}", "beyond loopback"},
                    {"telemetry: {listen: '0.0.0.0:9400'}", "needs a token_file"}});
}

TEST_F(ConfigErrors, DuplicateKeysAreRefused) {
  ExpectRefused(2, {{"storage: {}\nstorage: {}", "\"storage\", first given on line 1"}});
  ExpectRefused(3, {{WithMemory("enabled: false"), "duplicate key \"enabled\""},
                    {WithMemory("<<: {prefault: on, prefault: off}"), "duplicate key \"prefault\""},
                    {WithDisk("path: /a, paths: [/b]"), "both path and paths"}});
}

TEST_F(ConfigErrors, BadWordsGetTheChoices) {
  ExpectRefused(1, {{"storage: {durability: Strict}", "did you mean \"strict\"?"}});
  ExpectRefused(3, {{WithTier("name: a, type: dram"), "the choices are memory, filesystem, nvme"},
                    {WithTier("name: a"), "tier \"a\" needs a type"},
                    {WithTier("type: memory"), "a tier needs a name"},
                    {WithTier("type: memory, name: fallback_local"), "duplicate tier name"},
                    {WithTier("type: memory, name: caf\xe9"), "printable UTF-8"},
                    {WithMemory("scope: nod"), "unknown scope \"nod\" (did you mean \"node\"?)"},
                    {WithDisk("io_engine: libaio"), "the choices are auto, threads"},
                    {WithMemory("prefault: maybe"), "\"maybe\", but must be true or false"}});
}

TEST_F(ConfigErrors, BadNumbersAreShownWithTheirRange) {
  for (const std::string value : {"-1", "0", "nan", ".nan", "inf", ".inf", "1e999", "4294967296",
                                  "4GB", "1,5", "0x10", "true", ""}) {
    EXPECT_THAT(Refusal(Load(WithMemory("capacity_gb: '" + value + "'"))),
                AllOf(StartsWith("kvtier.yaml:3: capacity_gb is "), HasSubstr(value),
                      HasSubstr("a number of GiB above 0 and at most 1048576")));
  }
  ExpectRefused(3, {{WithMemory("capacity_gb: 4GB"), "with no unit"},
                    {WithMemory("high_watermark: 90"), "a fraction above 0 and at most 1"},
                    {WithMemory("numa_node: -1"), "a whole number from 0 to 1023"},
                    {WithDisk("queue_depth: 1.5"), "a whole number from 1 to 256"},
                    {WithDisk("queue_depth: 4294967297"), "queue_depth is 4294967297"},
                    {WithDisk("min_free_gb: -0.5"), "min_free_gb is -0.5"}});
  ExpectRefused(1, {{"storage: {timeouts: {call_s: 0}}", "a number of seconds above 0"}});
}

TEST_F(ConfigErrors, ValuesOfTheWrongShapeAreRefused) {
  ExpectRefused(1, {{"just words", "the config is \"just words\", but must be a map"},
                    {"- storage", "the config is a list"},
                    {"storage: {tiers: {name: a}}", "tiers is a map, but must be a list"},
                    {"storage: {tiers: [memory]}", "tiers[0] is \"memory\", but must be a map"},
                    {"storage: {[a]: 1}", "a key is a list"},
                    {"storage: {<<: 3}", "<< is \"3\", but must be a map"}});
  ExpectRefused(3, {{WithMemory("capacity_gb: [1]"), "capacity_gb is a list"},
                    {WithMemory("capacity_gb: "), "capacity_gb is empty (null)"}});
}

TEST_F(ConfigErrors, PathsThatWouldNotMeanWhatTheySayAreRefused) {
  ExpectRefused(3, {{WithDisk(R"(path: "/a\0b")"), R"("/a\x00b" holds a NUL)"},
                    {WithDisk(std::string("path: /a\0bc", 11)), "holds a NUL byte"},
                    {WithDisk("path: ''"), "the path is empty"},
                    {WithDisk("path: []"), "path lists no directory"},
                    {WithDisk("path: ~"), "path is empty (null)"},
                    {WithDisk("path: ~no-such-user/kv"), "no home directory is known"},
                    {WithDisk("path: /scratch/$USER"), "variables are not expanded"},
                    {WithDisk("path: !env KV_DIR"), "tag \"!env\" is not supported"},
                    {WithDisk("path: !!binary L2t"), "is not base64"},
                    {WithDisk("path: !!binary L2é"), "is not base64"},
                    {WithDisk("path: !!binary L2EA"), "holds a NUL"},
                    {WithDisk("path: 's3://bucket'"), "not a URL"},
                    {WithDisk("path: " + std::string(5000, 'a')), "longer than 4095 bytes"}});
}

TEST_F(ConfigErrors, AStackThatCannotWorkIsRefused) {
  ExpectRefused(4, {{WithMemory("") + "  durability: strict", "no persistent tier is enabled"}});
  ExpectRefused(2, {{WithTier("name: a, type: memory") + "  fallback_local: {enabled: false}",
                     "no tier is enabled"}});
}

TEST_F(ConfigErrors, AnHbmTierIsOneSizedAndFirst) {
  const std::string hbm = "name: gpu, type: hbm, enabled: true, capacity_gb: 1, ";
  ExpectRefused(3, {{WithTier("name: gpu, type: hbm"), "hbm tier \"gpu\" needs a capacity_gb"},
                    {WithTier("name: gpu, type: hbm, capacity_gb: unlimited"), "a number of GiB"},
                    {WithTier(hbm + "devices: []"), "lists 0 devices"},
                    {WithTier(hbm + "devices: [1, 1]"), "device 1 is named twice"},
                    {WithTier(hbm + "devices: ['cuda:0']"), "devices[0] is \"cuda:0\""},
                    {WithTier(hbm + "device: 0"), "did you mean \"devices\"?"},
                    {WithTier(hbm + "prefault: true"), "it belongs in a memory tier"},
                    {WithMemory("devices: 0"), "it belongs in an hbm tier"}});
  ExpectRefused(4, {{WithMemory("") + "    - {" + hbm + "}", "move it above \"dram\""},
                    {WithTier(hbm) + "    - {name: b, type: hbm, enabled: true, capacity_gb: 1}",
                     "are both hbm"},
                    {WithTier(hbm) + "  durability: strict", "no persistent tier is enabled"}});
}

TEST_F(ConfigErrors, BrokenYamlNamesItsCause) {
  ExpectRefused(1, {{",", "stray character"},
                    {"```yaml\nstorage:", "the character at column 1"},
                    {"storage: *none", "anchor is not defined"}});
  ExpectRefused(2, {{"storage:\n\tdurability: strict\n", "a tab indents this line"},
                    {"storage:\n  tiers: [{name: a}", "\"]\" is missing"}});
  ExpectRefused(
      3, {{"host:\n  tenant:\u00a0a\n  socket: /s\n", "no-break space follows the colon on line 2"},
          {"storage: {}\n---\nstorage: {}\n", "a second YAML document"},
          {"storage:\n  tiers:\n  \t- name: a\n", "a tab indents this line"},
          {"storage:\n  fallback_local:\n    path: \"/kv\n  durability: strict\n",
           "is a closing quote missing?"}});
  EXPECT_THAT(Refusal(ParseConfig("a: 1\nb: }")), StartsWith("line 2: invalid YAML"));
}

TEST_F(ConfigErrors, InputThatWouldExhaustMemoryOrStackIsRefused) {
  std::string bomb = "{x-0: &a0 lol";
  std::string tower = bomb;
  for (int i = 1; i < 40; ++i) {
    bomb += fmt::format(", x-{0}: &a{0} [*a{1}, *a{1}, *a{1}]", i, i - 1);
    tower += fmt::format(", x-{0}: &a{0} [*a{1}]", i, i - 1);
  }
  ExpectRefused(1, {{bomb + "}", "with aliases expanded they pass 1 MiB"},
                    {tower + "}", "nested more than 32 deep"},
                    {std::string(100000, '['), "nested more than 32 deep"},
                    {"storage: &loop {<<: *loop}", "inside the value that it refers to"}});
}

TEST_F(ConfigErrors, TheSizeLimitIsExactAndComesBeforeReading) {
  EXPECT_TRUE(Load(std::string(kMaxConfigBytes, '#')));
  EXPECT_EQ(Refusal(ParseConfig(std::string(kMaxConfigBytes + 1, '#'))),
            "the config is 262145 bytes, but the limit is 256 KiB");
  std::filesystem::resize_file("kvtier.yaml", 64 * kGiB);
  EXPECT_THAT(Refusal(LoadConfig("kvtier.yaml")), HasSubstr("the limit is 256 KiB"));
}

TEST_F(ConfigErrors, OnlyARegularFileIsRead) {
  EXPECT_EQ(Refusal(LoadConfig("none.yaml")),
            "none.yaml: cannot read the config file: No such file or directory");
  EXPECT_THAT(Refusal(LoadConfig(dir_)), HasSubstr("is a directory"));
  ASSERT_EQ(mkfifo("fifo", 0600), 0);
  EXPECT_THAT(Refusal(LoadConfig("fifo")), HasSubstr("is a pipe"));
  EXPECT_THAT(Refusal(LoadConfig("")), HasSubstr("the path is empty"));
  EXPECT_THAT(Refusal(LoadConfig(std::string("a\0b", 3))), HasSubstr("NUL"));
  SetVariable("KVTIER_CONFIG", "none.yaml");
  EXPECT_THAT(Refusal(LoadConfig()), AllOf(StartsWith("none.yaml: "), HasSubstr("KVTIER_CONFIG")));
}

}  // namespace
}  // namespace kvtier::config
