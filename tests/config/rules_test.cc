#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "config/config_fixture.h"

namespace kvtier::config {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using ConfigRules = ConfigFixture;

Config MemoryOverDisk() {
  return {.tiers = {{.name = "dram", .capacity_bytes = 4096},
                    {.name = "disk", .type = TierType::kNvme, .paths = {"kv"}}}};
}

TEST_F(ConfigRules, AConfigBuiltInCodeNeedsOnlyNamesSizesAndPaths) {
  EXPECT_TRUE(ValidateConfig(MemoryOverDisk()));
}

TEST_F(ConfigRules, EachBadFieldIsNamedByItsKeyPath) {
  const std::vector<std::pair<std::string, std::function<void(Config&)>>> cases = {
      {"tiers", [](Config& c) { c.tiers.clear(); }},
      {"tiers[0].name", [](Config& c) { c.tiers[0].name = ""; }},
      {"tiers[0].name", [](Config& c) { c.tiers[0].name = std::string(65, 'a'); }},
      {"tiers[1].name", [](Config& c) { c.tiers[1].name = "dram"; }},
      {"tiers[0].capacity_gb", [](Config& c) { c.tiers[0].capacity_bytes.reset(); }},
      {"tiers[1].capacity_gb", [](Config& c) { c.tiers[1].capacity_bytes = 0; }},
      {"tiers[0].high_watermark", [](Config& c) { c.tiers[0].high_watermark = NAN; }},
      {"tiers[0].low_watermark", [](Config& c) { c.tiers[0].low_watermark = 0; }},
      {"tiers[0].low_watermark", [](Config& c) { c.tiers[0].high_watermark = 0.5; }},
      {"tiers[0].numa_node", [](Config& c) { c.tiers[0].numa_node = -1; }},
      {"tiers[0].path", [](Config& c) { c.tiers[0].paths = {"a"}; }},
      {"tiers[1].path", [](Config& c) { c.tiers[1].paths.clear(); }},
      {"tiers[1].path[0]", [](Config& c) { c.tiers[1].paths = {std::string("a\0", 2)}; }},
      {"tiers[1].path[1]", [this](Config& c) { c.tiers[1].paths.push_back(dir_ / "kv/"); }},
      {"tiers[1].min_free_gb",
       [](Config& c) { c.tiers[1].min_free_bytes = std::numeric_limits<uint64_t>::max(); }},
      {"tiers[1].queue_depth", [](Config& c) { c.tiers[1].queue_depth = 257; }},
      {"fallback_local.type", [](Config& c) { c.fallback_local = c.tiers[0]; }},
      {"write_behind_gb", [](Config& c) { c.write_behind_bytes = 0; }},
      {"copy_threads", [](Config& c) { c.copy_threads = 1000; }},
      {"shared_evict_grace_s", [](Config& c) { c.shared_evict_grace_s = -1; }},
      {"tiers[0].devices",
       [](Config& c) {
         c.tiers[0].type = TierType::kHbm;
         c.tiers[0].devices = {-1};
       }},
      {"recovery_wait_s", [](Config& c) { c.recovery_wait_s = -1; }},
      {"timeouts.call_s", [](Config& c) { c.timeouts.call_s = 0; }},
      {"timeouts.per_gb_s", [](Config& c) { c.timeouts.per_gb_s = NAN; }},
      {"timeouts.flush_s", [](Config& c) { c.timeouts.flush_s = INFINITY; }},
      {"backpressure.circuit_breaker.error_rate",
       [](Config& c) { c.circuit_breaker.error_rate = 2; }},
      {"backpressure.circuit_breaker.open_s", [](Config& c) { c.circuit_breaker.open_s = 0; }},
  };
  for (const auto& [key, spoil] : cases) {
    Config config = MemoryOverDisk();
    spoil(config);
    EXPECT_THAT(Refusal(ValidateConfig(config)), StartsWith("storage." + key + ": "));
  }
}

TEST_F(ConfigRules, ATierHasAtMost64Paths) {
  Config config = MemoryOverDisk();
  auto& paths = config.tiers[1].paths;
  while (paths.size() < 64) paths.emplace_back(std::to_string(paths.size()));
  EXPECT_TRUE(ValidateConfig(config));
  paths.emplace_back("one-more");
  EXPECT_THAT(Refusal(ValidateConfig(config)), HasSubstr("has 65 paths, but the limit is 64"));
}

TEST_F(ConfigRules, AConfigHasAtMost64Tiers) {
  Config config;
  while (config.tiers.size() < 65) {
    config.tiers.push_back({.name = std::to_string(config.tiers.size()), .capacity_bytes = 1});
  }
  EXPECT_THAT(Refusal(ValidateConfig(config)), HasSubstr("65 tiers, but the limit is 64"));
  config.tiers.pop_back();
  EXPECT_TRUE(ValidateConfig(config));
}

TEST_F(ConfigRules, StrictDurabilityCountsTheFallbackOnlyWhereItWouldBeUsed) {
  Config config = MemoryOverDisk();
  config.durability = Durability::kStrict;
  config.fallback_local = {.name = "spare", .type = TierType::kFilesystem, .paths = {"spare"}};
  config.tiers[1].enabled = false;
  EXPECT_THAT(Refusal(ValidateConfig(config)), StartsWith("storage.durability: "));
  config.tiers[0].enabled = false;
  EXPECT_TRUE(ValidateConfig(config));
}

}  // namespace
}  // namespace kvtier::config
