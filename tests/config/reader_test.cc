#include <filesystem>
#include <locale>
#include <string>

#include "config/config_fixture.h"

namespace kvtier::config {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using ConfigReader = ConfigFixture;

constexpr std::string_view kEveryKey = R"(storage:
  tiers:
    - name: dram
      type: memory
      enabled: true
      scope: node
      capacity_gb: 1.5
      high_watermark: 0.9
      low_watermark: 0.7
      huge_pages: false
      prefault: true
      numa_node: 1
    - name: flash
      type: nvme
      enabled: true
      path: [/mnt/a, /mnt/b]
      capacity_gb: 800
      min_free_gb: 0
      direct_io: false
      page_cache: false
      io_engine: threads
      queue_depth: 64
  fallback_local: {enabled: true, path: /var/kv, capacity_gb: 5, min_free_gb: 2}
  durability: strict
  promote_on_read: false
  write_behind_gb: 0.25
  copy_threads: 3
  recovery_wait_s: 0
  timeouts: {call_s: 2, per_gb_s: 8, flush_s: 60}
  backpressure: {circuit_breaker: {error_rate: 0.5, open_s: 5}}
  shared_lookup: true
  shared_evict_grace_s: 2.5
)";

TEST_F(ConfigReader, EveryKeyReachesItsField) {
  const Config expected{.tiers = {{.name = "dram",
                                   .capacity_bytes = 3 * kGiB / 2,
                                   .high_watermark = 0.9,
                                   .low_watermark = 0.7,
                                   .huge_pages = false,
                                   .prefault = true,
                                   .numa_node = 1},
                                  {.name = "flash",
                                   .type = TierType::kNvme,
                                   .capacity_bytes = 800 * kGiB,
                                   .paths = {"/mnt/a", "/mnt/b"},
                                   .min_free_bytes = 0,
                                   .direct_io = false,
                                   .page_cache = false,
                                   .io_engine = IoEngine::kThreads,
                                   .queue_depth = 64}},
                        .fallback_local = TierConfig{.name = "fallback_local",
                                                     .type = TierType::kFilesystem,
                                                     .capacity_bytes = 5 * kGiB,
                                                     .paths = {"/var/kv"},
                                                     .min_free_bytes = 2 * kGiB},
                        .durability = Durability::kStrict,
                        .promote_on_read = false,
                        .write_behind_bytes = kGiB / 4,
                        .copy_threads = 3,
                        .recovery_wait_s = 0,
                        .timeouts = {.call_s = 2, .per_gb_s = 8, .flush_s = 60},
                        .circuit_breaker = {.error_rate = 0.5, .open_s = 5},
                        .shared_lookup = true,
                        .shared_evict_grace_s = 2.5};
  EXPECT_EQ(Accepted(Load(kEveryKey)), expected);
  EXPECT_EQ(Accepted(ParseConfig(kEveryKey)), expected);
}

TEST_F(ConfigReader, TierTypesReadBackFromTheirNames) {
  for (const TierType type : {TierType::kFilesystem, TierType::kNvme}) {
    const std::string keys = "name: a, path: /a, type: " + std::string(TierTypeName(type));
    EXPECT_EQ(Accepted(Load(WithTier(keys))).tiers.at(0).type, type);
  }
  EXPECT_EQ(TierTypeName(TierType::kMemory), "memory");
}

TEST_F(ConfigReader, AnHbmTierTakesOneDeviceOrAList) {
  const auto devices = [this](const std::string& keys) {
    const std::string below_a_disabled_tier =
        WithTier("name: off, type: memory") +
        "    - {name: gpu, type: hbm, enabled: true, capacity_gb: 1, " + keys + "}";
    return Accepted(Load(below_a_disabled_tier)).tiers.at(1).devices;
  };
  EXPECT_THAT(devices(""), ElementsAre(0));
  EXPECT_THAT(devices("devices: 3"), ElementsAre(3));
  EXPECT_THAT(devices("devices: [2, 0]"), ElementsAre(2, 0));
}

TEST_F(ConfigReader, NoConfigIsMemoryOverTheCacheFolder) {
  const Config config = Accepted(LoadConfig());
  ASSERT_EQ(config.tiers.size(), 2);
  EXPECT_GT(config.tiers[0].capacity_bytes, 0);
  EXPECT_LE(config.tiers[0].capacity_bytes, 4 * kGiB);
  const Config expected{
      .tiers = {{.name = "dram", .capacity_bytes = config.tiers[0].capacity_bytes},
                {.name = "disk",
                 .type = TierType::kFilesystem,
                 .capacity_bytes = 50 * kGiB,
                 .paths = {dir_ / "home/.cache/kvtier"}}}};
  EXPECT_EQ(config, expected);
  EXPECT_TRUE(std::filesystem::is_empty(dir_)) << "reading a config creates nothing";
}

TEST_F(ConfigReader, EmptyConfigsAreTheDefault) {
  for (const char* text : {"", "\n", "# none\n", "---\n", "{}", "storage:", "storage: {tiers: }"}) {
    EXPECT_EQ(Accepted(Load(text)), Accepted(LoadConfig())) << text;
  }
}

TEST_F(ConfigReader, WithoutTiersTheFallbackSettingsShapeTheDisk) {
  const Config config = Accepted(Load("storage: {fallback_local: {path: /kv, capacity_gb: 7}}"));
  EXPECT_THAT(config.tiers.at(1).paths, ElementsAre("/kv"));
  EXPECT_EQ(config.tiers.at(1).capacity_bytes, 7 * kGiB);
  EXPECT_FALSE(config.fallback_local);

  const Config alone = Accepted(Load("storage: {fallback_local: {enabled: false}}"));
  EXPECT_THAT(alone.tiers, ElementsAre(config.tiers[0]));
  EXPECT_FALSE(alone.fallback_local);
}

TEST_F(ConfigReader, AnEmptyTierListLeavesOnlyTheFallback) {
  SetVariable("XDG_CACHE_HOME", "/xdg");
  const Config config = Accepted(Load("storage: {tiers: []}"));
  EXPECT_TRUE(config.tiers.empty());
  EXPECT_THAT(config.fallback_local.value().paths, ElementsAre("/xdg/kvtier"));
}

TEST_F(ConfigReader, ATierIsOffAndUnboundedUnlessItSaysOtherwise) {
  const TierConfig tier = Accepted(Load(WithTier("name: a, type: nvme, path: /a"))).tiers.at(0);
  EXPECT_FALSE(tier.enabled);
  EXPECT_FALSE(tier.capacity_bytes);
}

TEST_F(ConfigReader, MemoryDefaultsToTheDefaultSizeAndLowToHigh) {
  const TierConfig tier = Accepted(Load(WithMemory("high_watermark: 0.8"))).tiers.at(0);
  EXPECT_EQ(tier.capacity_bytes, Accepted(LoadConfig()).tiers.at(0).capacity_bytes);
  EXPECT_EQ(tier.low_watermark, 0.8);
}

TEST_F(ConfigReader, TinyCapacitiesAreExactAndNeverZero) {
  const auto bytes = [this](const std::string& gb) {
    return Accepted(Load(WithMemory("capacity_gb: " + gb))).tiers.at(0).capacity_bytes;
  };
  EXPECT_EQ(bytes("3.814697265625e-06"), 4096);
  EXPECT_EQ(bytes("1e-30"), 1);
}

TEST_F(ConfigReader, TheVariableNamesTheFileUnlessItIsEmpty) {
  Write("home/my.yaml", "storage: {copy_threads: 5}");
  SetVariable("KVTIER_CONFIG", "~/my.yaml");
  EXPECT_EQ(Accepted(LoadConfig()).copy_threads, 5);
  EXPECT_EQ(Accepted(ParseConfig("")).copy_threads, 0);
  SetVariable("KVTIER_CONFIG", "");
  EXPECT_EQ(Accepted(LoadConfig()).copy_threads, 0);
}

TEST_F(ConfigReader, PathsComeOutAbsoluteAndNormal) {
  const std::string text = WithDisk("paths: [kv/, ../up, /a//b/./c/../, ~/kv, \"~\", /]");
  Write("etc/kvtier.yaml", text);
  EXPECT_THAT(
      Accepted(LoadConfig("etc/kvtier.yaml")).tiers.at(0).paths,
      ElementsAre(dir_ / "etc/kv", dir_ / "up", "/a/b", dir_ / "home/kv", dir_ / "home", "/"));
  EXPECT_EQ(Accepted(ParseConfig(text)).tiers.at(0).paths.at(0), dir_ / "kv");
}

TEST_F(ConfigReader, OnlyRelativePathsNeedTheWorkingDirectory) {
  std::filesystem::create_directory("gone");
  std::filesystem::current_path("gone");
  std::filesystem::remove(dir_ / "gone");
  EXPECT_TRUE(ParseConfig(WithDisk("path: /kv")));
  EXPECT_THAT(Refusal(ParseConfig(WithDisk("path: kv"))), HasSubstr("working directory"));
}

TEST_F(ConfigReader, DisabledTiersAndTheFallbackMayShareADirectory) {
  EXPECT_EQ(Accepted(Load(WithDisk("path: ~/.cache/kvtier") +
                          "    - {name: old, type: nvme, path: ~/.cache/kvtier}\n"))
                .tiers.size(),
            2);
}

TEST_F(ConfigReader, EncodingsAndLineEndsMakeNoDifference) {
  const std::string clean = "# A comment\n" + std::string(kEveryKey);
  std::string crlf;
  std::string cr;
  std::string utf16 = "\xff\xfe";
  for (const char letter : clean) {
    crlf += letter == '\n' ? std::string("\r\n") : std::string{letter};
    cr += letter == '\n' ? '\r' : letter;
  }
  for (const char letter : crlf) utf16 += {letter, '\0'};
  const Config expected = Accepted(Load(clean));
  for (const std::string& text :
       {"\xef\xbb\xbf" + clean, crlf, cr, utf16, "---\n" + clean + "...\n", clean + "---\n"}) {
    EXPECT_EQ(Accepted(Load(text)), expected) << text;
  }
}

TEST_F(ConfigReader, QuotesAndSpellingsMakeNoDifference) {
  const Config expected = Accepted(Load(WithMemory("capacity_gb: 2, prefault: true")));
  for (const char* keys :
       {"capacity_gb: \"2\", prefault: 'true'", "capacity_gb: +2.0, prefault: yes",
        "'capacity_gb': 2e0, prefault: True", "capacity_gb: !!float 2, prefault: ON"}) {
    EXPECT_EQ(Accepted(Load(WithMemory(keys))), expected) << keys;
  }
}

TEST_F(ConfigReader, NumbersIgnoreTheLocale) {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale old = std::locale::global({std::locale::classic(), new DecimalComma});
  const Result<Config> config = Load(WithMemory("capacity_gb: 1.500"));
  std::locale::global(old);
  EXPECT_EQ(Accepted(config).tiers.at(0).capacity_bytes, 3 * kGiB / 2);
}

TEST_F(ConfigReader, OwnKeysBeatMergedOnesAndEarlierMergesBeatLater) {
  const Config config = Accepted(Load(R"(
disk: &disk {type: nvme, enabled: true, capacity_gb: &size 9, queue_depth: 4}
x-templates: [&deep {<<: *disk, queue_depth: 128}]
storage:
  tiers:
    - {<<: *disk, name: a, path: /a, capacity_gb: 1}
    - {name: b, path: /b, min_free_gb: *size, <<: [*deep, *disk]}
)"));
  EXPECT_EQ(config.tiers.at(0).capacity_bytes, kGiB);
  EXPECT_EQ(config.tiers.at(0).queue_depth, 4);
  EXPECT_EQ(config.tiers.at(1).capacity_bytes, 9 * kGiB);
  EXPECT_EQ(config.tiers.at(1).min_free_bytes, 9 * kGiB);
  EXPECT_EQ(config.tiers.at(1).queue_depth, 128);
}

TEST_F(ConfigReader, JsonReadsLikeYaml) {
  const Config config = Accepted(ParseConfig(
      "{\n\t\"storage\":{\"tiers\":[{\"name\":\"disque é\",\"type\":\"nvme\",\"enabled\":true,"
      R"("path":"/données/😀 \"a\": #1\\","capacity_gb":1e-05}]}})"));
  EXPECT_EQ(config.tiers.at(0).name, "disque é");
  EXPECT_THAT(config.tiers.at(0).paths, ElementsAre(R"(/données/😀 "a": #1\)"));
  EXPECT_EQ(config.tiers.at(0).capacity_bytes, 10737);
}

TEST_F(ConfigReader, JsonMayEscapeAnyCharacter) {
  const Config config =
      Accepted(Load(R"({"host": {"socket": "/\u00e9\ud83d\uDE00\\ud83d\\ude00"}})"));
  EXPECT_EQ(config.host.socket, R"(/é😀\ud83d\ude00)");
  EXPECT_THAT(Refusal(Load(R"({"host": {"socket": "/\ud83d"}})")), HasSubstr("invalid unicode"));
}

}  // namespace
}  // namespace kvtier::config
