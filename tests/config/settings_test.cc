#include "config/settings.h"

#include <rapidcheck.h>

#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "config/config_fixture.h"
#include "config/rules.h"
#include "config/schema.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using ConfigSettings = ConfigFixture;

bool AnyBool() { return *rc::gen::arbitrary<bool>(); }

/// From 1 to `max`, of any magnitude.
uint64_t AnyUpTo(uint64_t max) {
  const uint64_t bits = *rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint64_t>());
  return 1 + (bits >> (bits % 64)) % max;
}

uint64_t AnyBytes() { return AnyUpTo(uint64_t{1} << 50); }
double AnyShare() { return static_cast<double>(AnyUpTo(uint64_t{1} << 53)) / 0x1p53; }
double AnySeconds() { return AnyShare() * kMaxSeconds; }

/// Words that mean something to YAML or to the reader, among others.
std::string AnyText(bool for_path) {
  std::vector<std::string> parts = {"a", "B",  " ", "~",  "$", "${X}", "<<", "null",
                                    "#", ": ", "'", "*",  "&", "!",    "-",  ",",
                                    "[", "}",  ".", "..", "é", "😀",   "1e3"};
  if (for_path)
    parts.insert(parts.end(), {"/", "/", "://", "\"", "\\", "\n", "\r", "\t", "\xff", "\x7f"});
  std::string text;
  for (uint64_t left = AnyUpTo(5); left > 0; --left) text += parts[AnyUpTo(parts.size()) - 1];
  return text;
}

std::string AnyName(std::set<std::string>& taken) {
  std::string name = AnyText(false);
  while (!taken.insert(name).second) name += 'x';
  return name;
}

fs::path AnyPath() { return "/" + AnyText(true); }
fs::path AnyPathOrNone() { return AnyBool() ? AnyPath() : fs::path(); }

template <typename Enum>
Enum AnyOf(std::span<const std::string_view> names) {
  return static_cast<Enum>(AnyUpTo(names.size()) - 1);
}

OntapConfig AnyOntap() {
  OntapConfig ontap{.protocol = AnyOf<NfsProtocol>(kProtocols), .strict_protocol = AnyBool()};
  if (AnyBool()) return ontap;
  ontap.rest = {.host = "[::1]:8443",
                .svm = AnyText(false),
                .verify_tls = AnyBool(),
                .ca_file = AnyPathOrNone(),
                .credentials_env = AnyBool() ? "KVTIER_UNSET" : ""};
  ontap.qos_policy = AnyText(false);
  ontap.prefer_nearest_flexcache = AnyBool();
  return ontap;
}

S3Config AnyS3() {
  const bool encrypts = AnyBool();
  return {.bucket = "null",
          .prefix = AnyBool() ? AnyText(false) : "",
          .region = AnyBool() ? "auto" : "",
          .endpoint_url = AnyBool() ? "http://127.0.0.1:9000" : "",
          .multipart_parallelism = static_cast<uint32_t>(AnyUpTo(256)),
          .byte_range_reads = AnyBool(),
          .server_side_encryption = encrypts ? "aws:kms" : "",
          .sse_kms_key_id = encrypts ? "alias/kv" : "",
          .python = AnyBool() ? AnyPath() : fs::path(AnyText(false))};
}

/// Each tier may offload to the next, or share a group with it.
void AddAnyPlacement(Config& config, std::set<std::string>& names) {
  for (size_t i = 0; i < config.tiers.size(); ++i) {
    TierConfig& tier = config.tiers[i];
    PlacementConfig& placement = tier.placement;
    placement.offload_trigger = AnyOf<OffloadTrigger>(kOffloadTriggers);
    if (placement.offload_trigger == OffloadTrigger::kWatermark) tier.capacity_bytes = AnyBytes();
    placement.promote_trigger = AnyOf<PromoteTrigger>(kPromoteTriggers);
    if (placement.promote_trigger == PromoteTrigger::kOnHits)
      placement.promote_hits = 1 + AnyUpTo(254);
    if (i == 0 && !IsShared(tier.type)) placement.promote_mode = AnyOf<PromoteMode>(kPromoteModes);
    if (tier.enabled && AnyBool()) config.entry_tier = tier.name;
    if (i + 1 == config.tiers.size() || tier.type == TierType::kHbm) continue;
    if (AnyBool()) {
      if (placement.group.empty()) placement.group = AnyName(names);
      placement.weight = AnyUpTo(1'000'000);
      config.tiers[i + 1].placement.group = placement.group;
    } else if (placement.offload_trigger != OffloadTrigger::kNever) {
      placement.offload_to = {config.tiers[i + 1].name};
    }
  }
}

TierConfig AnyTier(TierType type, std::set<std::string>& names) {
  TierConfig tier{
      .name = AnyName(names), .type = type, .enabled = AnyBool(), .high_watermark = AnyShare()};
  tier.low_watermark = tier.high_watermark * AnyShare();
  if (!IsPersistent(type) || AnyBool()) tier.capacity_bytes = AnyBytes();
  if (IsPersistent(type) && AnyBool()) {
    tier.parallelism = AnyUpTo(1024);
    tier.compression = AnyBool();
    tier.max_age_s = AnyShare() * kMaxAgeS.max;
  }
  if (IsDisk(type)) {
    tier.paths = {AnyPath()};
    if (AnyBool()) tier.paths.push_back(AnyPath());
    if (AnyBool()) tier.mount = "/";
    tier.min_free_bytes = AnyBytes() - 1;
    tier.direct_io = AnyBool();
    tier.page_cache = AnyBool();
    tier.io_engine = AnyBool() ? IoEngine::kAuto : IoEngine::kThreads;
    tier.queue_depth = AnyUpTo(256);
    if (AnyBool()) tier.write_budget_tb_per_day = AnyShare() * kWriteBudget.max;
  } else if (type == TierType::kS3) {
    tier.s3 = AnyS3();
  } else if (IsShared(type)) {
    tier.mount = AnyPath();
    tier.paths = {tier.mount / AnyText(false)};
    tier.min_free_bytes = AnyBytes() - 1;
    if (type == TierType::kOntap) tier.ontap = AnyOntap();
  } else if (type == TierType::kHbm) {
    tier.devices = {static_cast<int>(AnyUpTo(8))};
    if (AnyBool()) tier.devices.push_back(0);
  } else {
    if (AnyBool()) tier.stands_in_for = "nixl";
    tier.huge_pages = AnyBool();
    tier.prefault = AnyBool();
    if (AnyBool()) tier.numa_node = static_cast<int>(AnyUpTo(8) - 1);
  }
  return tier;
}

ClusterConfig AnyCluster() {
  ClusterConfig cluster{.masters = {"[::1]:1", "localhost:65535"},
                        .node_id = AnyBool() ? AnyText(false) : "",
                        .address = AnyBool() ? "::1" : "",
                        .listen = AnyBool() ? "localhost" : "",
                        .port = static_cast<uint32_t>(AnyUpTo(65535)),
                        .token_file = AnyPath(),
                        .rdma = AnyBool() ? RdmaUse::kAuto : RdmaUse::kOff,
                        .streams = static_cast<uint32_t>(AnyUpTo(64)),
                        .cache_remote_fetches = AnyBool(),
                        .storage_only = AnyBool(),
                        .replicas = static_cast<uint32_t>(AnyUpTo(8))};
  if (AnyBool()) cluster.tags = {{AnyText(false), AnyText(false)}, {"empty", ""}};
  if (AnyBool()) cluster.network_devices = {AnyText(false)};
  if (AnyBool()) cluster.placement = AnyOf<PutPlacement>(kPutPlacements);
  if (AnyBool()) cluster.affinity = AnyOf<PutAffinity>(kPutAffinities);
  if (AnyBool()) cluster.tls = {AnyPath(), AnyPath(), AnyPath(), AnyBool(), "null"};
  cluster.trusted_fabric = !cluster.tls && AnyBool();
  return cluster;
}

void AddAnySections(Config& config) {
  config.eviction_policy = AnyOf<Eviction>(kEvictions);
  if (!config.host.socket.empty() && AnyBool()) config.cluster = AnyCluster();
  config.telemetry = {.token_file = AnyPathOrNone(), .timing = AnyBool()};
  if (AnyBool()) config.telemetry.listen = AnyBool() ? "" : "[::1]:0";
  if (AnyBool()) config.telemetry.log_level = AnyOf<LogLevel>(kLogLevels);
  config.recording = {AnyPathOrNone(), AnyBytes()};
}

HostConfig AnyHost(const Config& config) {
  HostConfig host{.socket = AnyPathOrNone(), .attach_only = AnyBool(), .auto_start = AnyBool()};
  host.executable = AnyBool() ? AnyPath() : fs::path(AnyText(false));
  if (AnyBool()) host.idle_exit_s = AnySeconds();
  std::set<std::string> names;
  for (uint64_t left = AnyUpTo(4) - 1; left > 0; --left) {
    TenantConfig tenant{.name = AnyName(names), .borrow = AnyBool(), .token_file = AnyPathOrNone()};
    for (const TierConfig* tier : TiersInUse(config)) {
      const double room =
          static_cast<double>(tier->capacity_bytes.value_or(kGiB)) * tier->low_watermark;
      tenant.quota_bytes[tier->name] = static_cast<uint64_t>(room / 4);
      tenant.borrow |= room < 4;
    }
    if (AnyBool()) tenant.uids = {static_cast<uint32_t>(AnyUpTo(UINT32_MAX - 1)), 0};
    if (AnyBool()) host.tenant = tenant.name;
    host.tenants.push_back(tenant);
    host.tenant_socket = AnyPathOrNone();
  }
  if (host.IsPureClient() && !host.tenant.empty()) host.token_file = AnyPathOrNone();
  return host;
}

Config AnyConfig() {
  Config config{.durability = AnyBool() ? Durability::kStrict : Durability::kRelaxed,
                .promote_on_read = AnyBool(),
                .write_behind_bytes = AnyBytes(),
                .copy_threads = static_cast<uint32_t>(AnyUpTo(256)),
                .recovery_wait_s = AnySeconds(),
                .timeouts = {AnySeconds(), AnySeconds(), AnySeconds()},
                .circuit_breaker = {AnyShare(), AnySeconds()},
                .shared_lookup = AnyBool(),
                .shared_poll_s = 1 + AnyShare(),
                .shared_evict_grace_s = AnySeconds()};
  std::set<std::string> names;
  for (const TierType type :
       {TierType::kHbm, TierType::kMemory, TierType::kNvme, TierType::kFilesystem, TierType::kNfs,
        TierType::kOntap, TierType::kS3}) {
    if (AnyBool()) config.tiers.push_back(AnyTier(type, names));
  }
  AddAnyPlacement(config, names);
  const TierConfig fallback = AnyTier(AnyBool() ? TierType::kNvme : TierType::kFilesystem, names);
  if (fallback.enabled) config.fallback_local = fallback;
  config.host = AnyHost(config);
  AddAnySections(config);
  return config;
}

void CollectKeys(const Setting& setting, std::set<std::string>& keys) {
  keys.insert(setting.key);
  for (const Setting& child : setting.children) CollectKeys(child, keys);
}

TEST_F(ConfigSettings, AnyValidConfigReadsBackFromItsText) {
  std::set<std::string> written = {"scope"};  // It has no effect.
  EXPECT_TRUE(rc::check([&] {
    const Config config = AnyConfig();
    RC_PRE(ValidateConfig(config).has_value());
    const std::string text = FormatConfig(config);
    const Result<Config> read = ParseConfig(text, {.executable = "another", .python = "another"});
    RC_LOG() << text << (read ? FormatConfig(*read) : read.error().message);
    RC_ASSERT(read && *read == config);
    CollectKeys(Describe(config), written);
  }));
  // raw_test.cc reads these back.
  const std::string spdk = WithDisk("spdk: {pci: '0000:47:00.0', bdev: a, json_config: b}");
  CollectKeys(Describe(Accepted(Load(spdk))), written);
  for (const std::string_view key : KeysOf(kAnyLevel)) {
    EXPECT_TRUE(written.contains(std::string(key))) << key << " is read, but never written";
  }
}

TEST_F(ConfigSettings, TheTextMeansTheSameInAnotherDirectoryAndEnvironment) {
  Config config = Accepted(Load("storage: {tiers: []}"));
  config.tiers = {
      {.name = "disk", .type = TierType::kNvme, .paths = {"kv", "~/kv", "link/../$kv/"}}};
  config.host = {.socket = "s", .executable = "bin/kvtier"};
  const std::string text = FormatConfig(config);

  fs::current_path("/");
  SetVariable("HOME", "/elsewhere");
  SetVariable("XDG_CACHE_HOME", "/elsewhere");
  const Config read = Accepted(ParseConfig(text));
  EXPECT_THAT(read.tiers.at(0).paths,
              ElementsAre(dir_ / "kv", dir_ / "~/kv", dir_ / "link/../$kv/"));
  EXPECT_EQ(read.fallback_local, config.fallback_local);
  EXPECT_EQ(read.host, (HostConfig{.socket = dir_ / "s", .executable = dir_ / "bin/kvtier"}));
}

TEST_F(ConfigSettings, TheListHasThePoolsSettingsAsTheyWereWritten) {
  const Config config = Accepted(Load(R"(
storage:
  tiers:
    - {name: gpu, type: hbm, enabled: true, capacity_gb: 0.1, devices: [1, 0]}
    - {name: old, type: memory}
    - {name: nvme, type: nvme, enabled: true, path: /kv, capacity_gb: 800}
  fallback_local: {enabled: false}
  durability: strict
host:
  socket: /s
  tenant: a
  idle_exit_s: 5
  tenants: [{name: a, quota_gb: {gpu: 0.03, old: 1, nvme: 2}, uids: [7, 8], token_file: /t}]
)"));
  const std::map<std::string, std::string> expected = {
      {"storage.tiers", "gpu, nvme"},
      {"storage.tiers[gpu].type", "hbm"},
      {"storage.tiers[gpu].capacity_gb", "0.1"},
      {"storage.tiers[gpu].high_watermark", "1"},
      {"storage.tiers[gpu].low_watermark", "1"},
      {"storage.tiers[gpu].offload_trigger", "auto"},
      {"storage.tiers[gpu].promote_trigger", "auto"},
      {"storage.tiers[gpu].promote_mode", "copy"},
      {"storage.tiers[gpu].devices", "1, 0"},
      {"storage.tiers[nvme].type", "nvme"},
      {"storage.tiers[nvme].capacity_gb", "800"},
      {"storage.tiers[nvme].high_watermark", "1"},
      {"storage.tiers[nvme].low_watermark", "1"},
      {"storage.tiers[nvme].offload_trigger", "auto"},
      {"storage.tiers[nvme].promote_trigger", "auto"},
      {"storage.tiers[nvme].promote_mode", "copy"},
      {"storage.tiers[nvme].compression", "true"},
      {"storage.tiers[nvme].min_free_gb", "10"},
      {"storage.tiers[nvme].direct_io", "true"},
      {"storage.tiers[nvme].page_cache", "true"},
      {"storage.tiers[nvme].io_engine", "auto"},
      {"storage.tiers[nvme].queue_depth", "32"},
      {"storage.fallback_local.enabled", "false"},
      {"storage.durability", "strict"},
      {"storage.eviction_policy", "adaptive"},
      {"storage.promote_on_read", "true"},
      {"storage.write_behind_gb", "2"},
      {"storage.backpressure.circuit_breaker.error_rate", "0.2"},
      {"storage.backpressure.circuit_breaker.open_s", "30"},
      {"storage.shared_lookup", "true"},
      {"storage.shared_poll_s", "1"},
      {"storage.shared_evict_grace_s", "0"},
      {"host.tenants", "a"},
      {"host.tenants[a].quota_gb[gpu]", "0.03"},
      {"host.tenants[a].quota_gb[nvme]", "2"},
      {"host.tenants[a].borrow", "false"},
      {"host.tenants[a].uids", "7, 8"}};
  EXPECT_EQ(ListSettings(config), expected);
}

TEST_F(ConfigSettings, TheFallbackIsListedOnlyWhereItCouldBeUsed) {
  const auto list = [this](const std::string& tiers, std::string_view keys) {
    return ListSettings(Accepted(Load(fmt::format("{}  fallback_local: {{{}}}", tiers, keys))));
  };
  EXPECT_EQ(list(WithMemory(""), "capacity_gb: 7"), list(WithMemory(""), "enabled: false"));
  EXPECT_EQ(list(WithDisk("path: /a"), "path: /b"), list(WithDisk("paths: [/c, /d]"), ""));
  EXPECT_EQ(list(WithDisk("path: /a"), "capacity_gb: 7").at("storage.fallback_local.capacity_gb"),
            "7");
}

}  // namespace
}  // namespace kvtier::config
