#include <fmt/core.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "config/config_fixture.h"

namespace kvtier::config {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::StartsWith;
using ConfigHost = ConfigFixture;

/// Memory that can guarantee 3 GiB over a disk with no capacity, and `host: {keys}` on line 6.
std::string WithHost(std::string_view keys) {
  return WithMemory("capacity_gb: 4, low_watermark: 0.75") +
         "    - {name: disk, type: nvme, enabled: true, path: /kv}\n"
         "    - {name: old, type: nvme, path: /old, capacity_gb: 1}\n" +
         fmt::format("host: {{{}}}\n", keys);
}

std::string WithTenant(std::string_view keys) {
  return WithHost(fmt::format("tenants: [{{{}}}]", keys));
}

TEST_F(ConfigHost, EveryKeyReachesItsField) {
  Write("etc/kv.yaml", WithHost(R"(
    socket: run/pool.sock, attach_only: true, auto_start: true, executable: ./bin/kvtier,
    idle_exit_s: 1.5, tenant: a, token_file: ~/token, tenant_socket: /run/../tenants.sock,
    tenants: [{name: a, quota_gb: {dram: 2, disk: 0}, borrow: true, uids: [0, 4294967294]},
              {name: b, quota_gb: 0.5, uids: 7, token_file: b.token}])"));
  const HostConfig expected{.socket = dir_ / "etc/run/pool.sock",
                            .attach_only = true,
                            .auto_start = true,
                            .executable = dir_ / "etc/bin/kvtier",
                            .idle_exit_s = 1.5,
                            .tenant = "a",
                            .token_file = dir_ / "home/token",
                            .tenants = {{.name = "a",
                                         .quota_bytes = {{"dram", 2 * kGiB}, {"disk", 0}},
                                         .borrow = true,
                                         .uids = {0, 4294967294}},
                                        {.name = "b",
                                         .quota_bytes = {{"dram", kGiB / 2}, {"disk", kGiB / 2}},
                                         .uids = {7},
                                         .token_file = dir_ / "etc/b.token"}},
                            .tenant_socket = "/tenants.sock"};
  EXPECT_EQ(Accepted(LoadConfig("etc/kv.yaml")).host, expected);
}

TEST_F(ConfigHost, AloneItGetsTheDefaultTiers) {
  const Config config =
      Accepted(Load("host: {tenants: [{name: a, quota_gb: {dram: 1e-6, disk: 9}}]}"));
  EXPECT_EQ(config.tiers, Accepted(LoadConfig()).tiers);
  EXPECT_EQ(Accepted(Load("host:")), Accepted(LoadConfig()));
}

TEST_F(ConfigHost, ABareExecutableStaysBareAndBeatsTheCallersDefault) {
  const ConfigDefaults defaults{.executable = "/opt/kvtier"};
  EXPECT_EQ(Accepted(ParseConfig("")).host.executable, "kvtier");
  EXPECT_EQ(Accepted(LoadConfig(defaults)).host.executable, "/opt/kvtier");
  EXPECT_EQ(Accepted(ParseConfig("host: {executable: kvtier}", defaults)).host.executable,
            "kvtier");
}

TEST_F(ConfigHost, APureClientNeedsNoTiersAndNoListOfTenants) {
  const std::string keys = "socket: /s, attach_only: true, tenant: a, token_file: /t";
  const Config config = Accepted(Load("host: {" + keys + "}"));
  EXPECT_TRUE(config.host.IsPureClient());
  EXPECT_TRUE(ValidateConfig({.host = config.host}));
  ExpectRefused(
      1, {{"host: {auto_start: true, " + keys + "}", "tenant \"a\" is not in host.tenants"}});
}

TEST_F(ConfigHost, WithNoTierEnabledTheQuotaIsTheFallbacks) {
  const std::string text = "storage: {tiers: []}\nhost: {tenants: [{name: a, quota_gb: ";
  EXPECT_THAT(Accepted(Load(text + "50}]}")).host.tenants.at(0).quota_bytes,
              ElementsAre(Pair("fallback_local", 50 * kGiB)));
  EXPECT_TRUE(Load(text + "{fallback_local: 1}}]}"));
  ExpectRefused(2, {{text + "51}]}", "on tier \"fallback_local\" add up to 51 GiB"}});
}

TEST_F(ConfigHost, QuotasMayFillATierExactlyToItsLowWatermark) {
  const std::string first = "tenants: [{name: a, quota_gb: {dram: 2, disk: 1e6, old: 9}}, ";
  EXPECT_TRUE(Load(WithHost(first + "{name: b, quota_gb: 1}]")));
  ExpectRefused(7, {{WithHost(first + "\n {name: b, quota_gb: 1.001}]"),
                     "on tier \"dram\" add up to 3.001 GiB, but it can guarantee only 3 "}});
  EXPECT_TRUE(Load(WithMemory("capacity_gb: 0.1, low_watermark: 0.9") +
                   "host: {tenants: [{name: a, quota_gb: 0.09}]}"));
}

TEST_F(ConfigHost, BadTenantsAreExplained) {
  ExpectRefused(
      6, {{WithTenant("quota_gb: 1"), "a tenant needs a name"},
          {WithTenant("quota_gb: 1, name: " + std::string(65, 'a')), "at most 64 bytes"},
          {WithTenant("name: a, quota: 1"), R"(in tenant "a" (did you mean "quota_gb"?))"},
          {WithTenant("name: a"), R"(needs a quota_gb for tier "dram")"},
          {WithTenant("name: a, quota_gb: {dram: 1}"), R"(needs a quota_gb for tier "disk")"},
          {WithTenant("name: a, quota_gb: {darm: 1}"), "did you mean \"dram\"?"},
          {WithTenant("name: a, quota_gb: {fallback_local: 1}"), "takes no quota"},
          {WithTenant("name: a, quota_gb: {dram: 1GB}"), R"(quota_gb of "dram" is "1GB")"},
          {WithTenant("name: a, quota_gb: [1]"), "a number of GiB, or a map"},
          {WithTenant("name: a, quota_gb: 0"), "set \"borrow: true\""},
          {WithTenant("name: a, quota_gb: 1, uids: [root]"), "uids[0] is \"root\""},
          {WithTenant("name: a, quota_gb: 1, uids: -1"), "from 0 to 4294967294"},
          {WithTenant("name: a, quota_gb: 1}, {name: a, quota_gb: 1"), "duplicate tenant name"},
          {WithHost("tenants: {a: 1}"), "before each tenant"},
          {WithHost("tenant: ''"), "leave it out to be the default tenant"},
          {WithHost("tenant: serach, tenants: [{name: search, quota_gb: 1}]"),
           "did you mean \"search\"?"}});
}

TEST_F(ConfigHost, BadSocketsAndProofsAreExplained) {
  ExpectRefused(6,
                {{WithHost("sokcet: /s"), "did you mean \"socket\"?"},
                 {WithHost("borrow: true"), "it belongs in an item of host.tenants"},
                 {WithHost("socket: 'unix:///s'"), "not a URL"},
                 {WithHost("executable: $KVTIER"), "variables are not expanded"},
                 {WithHost("idle_exit_s: 0"), "a number of seconds above 0"},
                 {WithHost("tenant_socket: /t"), "host.tenants lists none"},
                 {WithHost("socket: /s, tenant_socket: /./s, tenants: [{name: a, quota_gb: 1}]"),
                  "give each its own path"},
                 {WithHost("token_file: /t"), "also needs tenant, socket, \"attach_only: true\""},
                 {WithHost("token_file: /t, tenant: a, attach_only: true"), "also needs socket"}});
}

TEST_F(ConfigHost, APrivatePoolCannotBeJoined) {
  for (const std::string keys : {"attach_only: true", "auto_start: true",
                                 "tenant_socket: /t, tenants: [{name: a, quota_gb: 1}]"}) {
    const std::string text = WithMemory("capacity_gb: 1") + "host: {" + keys;
    ExpectRefused(4, {{text + "}", "add host.socket"}});
    EXPECT_TRUE(Load(text + ", socket: /s}"));
    EXPECT_TRUE(Load(WithHost(keys)));
    EXPECT_TRUE(Load("storage: {tiers: []}\nhost: {" + keys + "}"));
  }
}

TEST_F(ConfigHost, EachBadFieldOfAStructIsNamedByItsKeyPath) {
  const std::string nul("a\0", 2);
  const std::vector<std::pair<std::string, std::function<void(HostConfig&)>>> cases = {
      {"socket", [&](HostConfig& h) { h.socket = nul; }},
      {"tenant_socket", [&](HostConfig& h) { h.tenant_socket = nul; }},
      {"executable", [](HostConfig& h) { h.executable.clear(); }},
      {"idle_exit_s", [](HostConfig& h) { h.idle_exit_s = -1; }},
      {"tenant", [](HostConfig& h) { h.tenant = "b"; }},
      {"token_file", [](HostConfig& h) { h.token_file = "t"; }},
      {"tenants[0].name", [](HostConfig& h) { h.tenants[0].name.clear(); }},
      {"tenants[0].uids", [](HostConfig& h) { h.tenants[0].uids = {UINT32_MAX}; }},
      {"tenants[0].token_file", [&](HostConfig& h) { h.tenants[0].token_file = nul; }},
      {"tenants[0].quota_gb", [](HostConfig& h) { h.tenants[0].quota_bytes.clear(); }},
      {"tenants[0].quota_gb.disk",
       [](HostConfig& h) { h.tenants[0].quota_bytes["disk"] = UINT64_MAX; }},
  };
  for (const auto& [key, spoil] : cases) {
    Config config = Accepted(Load(WithTenant("name: a, quota_gb: 1")));
    spoil(config.host);
    EXPECT_THAT(Refusal(ValidateConfig(config)), StartsWith("host." + key + ": "));
  }
}

TEST_F(ConfigHost, ThereAreAtMost255Tenants) {
  Config config = Accepted(Load(WithTenant("name: a, quota_gb: 0.001")));
  std::vector<TenantConfig>& tenants = config.host.tenants;
  while (tenants.size() < 256) {
    tenants.push_back(
        {.name = std::to_string(tenants.size()), .quota_bytes = tenants[0].quota_bytes});
  }
  EXPECT_THAT(Refusal(ValidateConfig(config)), HasSubstr("256 tenants, but the limit is 255"));
  tenants.pop_back();
  EXPECT_EQ(Accepted(ParseConfig(FormatConfig(config))), config);
}

}  // namespace
}  // namespace kvtier::config
