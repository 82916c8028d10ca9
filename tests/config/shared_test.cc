#include <string>

#include "config/config_fixture.h"

namespace kvtier::config {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class ConfigShared : public ConfigFixture {
 protected:
  static std::string With(std::string_view type, std::string_view keys) {
    return WithTier(fmt::format("name: t, type: {}, enabled: true, {}", type, keys));
  }
  static std::string WithS3(const std::string& keys) { return With("s3", "bucket: b, " + keys); }
  static std::string WithOntap(const std::string& keys) {
    return With("ontap", "mount: /m, " + keys);
  }

  /// Enabled tiers named a, b, c and so on, all on line 1.
  static std::string Stack(std::initializer_list<std::string> tiers,
                           std::string_view storage = "") {
    std::string list;
    char name = 'a';
    for (const std::string& keys : tiers)
      list += fmt::format("{{name: {}, <<: {{enabled: true}}, {}}}, ", name++, keys);
    return fmt::format("storage: {{tiers: [{}], {}}}", list, storage);
  }

  [[nodiscard]] TierConfig Tier(const std::string& text) const {
    return Accepted(Load(text)).tiers.at(0);
  }
};

TEST_F(ConfigShared, LifeboatCachesExampleLoadsWithItsDefaults) {
  const Config config = Accepted(Load(R"(
storage:
  tiers:
    - {name: nvme,  type: nvme,  enabled: true, path: /mnt/nvme/lifeboat-kv, capacity_gb: 800}
    - {name: ontap, type: ontap, enabled: true, mount: /mnt/kvcache, protocol: pnfs_rdma}
    - {name: s3,    type: s3,    enabled: true, bucket: kv-archive, region: us-east-1, prefix: prod/}
  fallback_local: {enabled: true, path: ~/.lifeboat_cache/kv, capacity_gb: 50}
)"));
  EXPECT_EQ(config.tiers.at(1), (TierConfig{.name = "ontap",
                                            .type = TierType::kOntap,
                                            .paths = {"/mnt/kvcache"},
                                            .min_free_bytes = 0,
                                            .mount = "/mnt/kvcache",
                                            .ontap = {.protocol = NfsProtocol::kPnfsRdma}}));
  EXPECT_EQ(config.tiers.at(2),
            (TierConfig{.name = "s3",
                        .type = TierType::kS3,
                        .s3 = {.bucket = "kv-archive", .prefix = "prod/", .region = "us-east-1"}}));
  EXPECT_EQ(ListSettings(config).at("storage.tiers[s3].prefix"), "prod/");
  EXPECT_FALSE(ListSettings(config).contains("storage.tiers[s3].python"));
}

TEST_F(ConfigShared, APathIsInsideItsMountOrRelativeToIt) {
  EXPECT_THAT(Tier(With("nfs", "mount: /m/, path: kv, direct_io: no")).paths, ElementsAre("/m/kv"));
  EXPECT_THAT(Tier(With("nfs", "mount: /m, path: /m")).paths, ElementsAre("/m"));
  EXPECT_TRUE(Load(With("nfs", "mount: //, path: /kv")));
  EXPECT_THAT(Tier(With("ontap", "path: kv")).paths, ElementsAre(dir_ / "kv"));
  ExpectRefused(3, {{With("nfs", "mount: /m, path: /mm/kv"), "is outside mount"},
                    {With("nfs", "mount: /m, path: ../kv"), "is outside mount"},
                    {With("nfs", "mount: /m, path: [a, b]"), "must be one directory"},
                    {With("nfs", "mount: /m"), "needs a path"},
                    {With("nfs", "path: /m"), "needs a mount:"},
                    {With("ontap", ""), "needs a mount or a path"}});
}

TEST_F(ConfigShared, MountsAreNotLookedAt) {
  std::filesystem::create_directory("m");
  std::filesystem::create_directory_symlink("m", "link");
  // Only by following the link could the reader tell that these are one directory.
  EXPECT_TRUE(Load(Stack({"type: ontap, mount: m", "type: nfs, mount: link, path: ."})));
  ExpectRefused(1, {{Stack({"type: nvme, path: m", "type: nvme, path: link"}), "named twice"}});
}

TEST_F(ConfigShared, TwoTiersCannotShareARoot) {
  const std::string bucket = "type: s3, bucket: b, prefix: p";
  ExpectRefused(
      1, {{Stack({"type: nvme, path: /m/kv", "type: nfs, mount: /m, path: kv/"}), "named twice"},
          {Stack({bucket, bucket + "/"}), "named twice"}});
  EXPECT_TRUE(Load(Stack({bucket, bucket + "2", bucket + ", enabled: false",
                          bucket + ", endpoint_url: 'http://[::1]:9000/s3/'"})));
}

TEST_F(ConfigShared, BadValuesAreNamed) {
  ExpectRefused(3, {{With("s3", ""), "needs a bucket"},
                    {With("s3", "bucket: 's3://b/p'"), "a folder goes in prefix"},
                    {WithS3("prefix: a/../b"), "no \"..\" between slashes"},
                    {WithS3("prefix: ./"), "no \".\" between slashes"},
                    {WithS3(R"(prefix: "a\tb")"), "no control characters"},
                    {WithS3("region: a/b"), "such as us-east-1"},
                    {WithS3("endpoint_url: s3.example"), "http:// or https://"},
                    {WithS3("endpoint_url: 'http://a:70000'"), "http:// or https://"},
                    {WithS3("server_side_encryption: ''"), "the choices are AES256"},
                    {WithS3("sse_kms_key_id: k"), "needs a server_side_encryption"},
                    {WithS3("max_age_s: 4e8"), "at most 315619200"},
                    {WithS3("parallelism: 0"), "from 1 to 1024"},
                    {WithS3("mount: /m"), "belongs in a filesystem, nvme, nfs or ontap tier"},
                    {WithOntap("protocol: pnfs-rdma"), "did you mean \"pnfs_rdma\"?"},
                    {WithOntap("rest: {svm: a}"), "rest needs a host"}});
  ExpectRefused(1, {{"storage: {shared_poll_s: 0.01}", "seconds from 0.05 to 60"}});
}

TEST_F(ConfigShared, CredentialsAreResolvedAndNeverShown) {
  const std::string text = WithOntap("rest: {host: a, credentials_env: KVTIER_TEST_LOGIN}");
  EXPECT_EQ(Tier(text).ontap.rest.value().credentials, "");
  SetVariable("KVTIER_TEST_LOGIN", "admin:hunter2");
  const Config config = Accepted(Load(text));
  EXPECT_EQ(config.tiers.at(0).ontap.rest.value().credentials, "admin:hunter2");
  EXPECT_THAT(FormatConfig(config) + testing::PrintToString(ListSettings(config)),
              Not(HasSubstr("hunter2")));

  for (const std::string& stray :
       {WithOntap("rest: {host: a, credentials_env: 'admin:hunter2 '}"),
        WithOntap("rest: {host: 'admin:hunter2@a'}"), WithOntap("rest: 'admin:hunter2@a'"),
        WithS3("endpoint_url: 'https://admin:hunter2@a'")}) {
    EXPECT_THAT(Refusal(Load(stray)), AllOf(HasSubstr("kvtier.yaml:3"), Not(HasSubstr("hunter2"))));
  }
}

TEST_F(ConfigShared, PythonComesFromTheKeyThenTheVariableThenTheProgram) {
  const auto python = [](const std::string& keys) {
    return Accepted(ParseConfig(WithS3(keys), {.python = "/program"})).tiers.at(0).s3.python;
  };
  EXPECT_EQ(python(""), "/program");
  SetVariable("KVTIER_PYTHON", "/variable");
  EXPECT_EQ(python(""), "/variable");
  EXPECT_EQ(python("python: key"), "key");
}

TEST_F(ConfigShared, ASharedTierIsPersistentAndNotPrivate) {
  EXPECT_TRUE(Load(WithS3("") + "  durability: strict\nhost: {auto_start: true}"));
}

TEST_F(ConfigShared, MemoryStandsInForTransportsThatAreMissing) {
  TierConfig memory = Tier(With("memory", "prefault: true"));
  memory.stands_in_for = "doca_memos";
  EXPECT_EQ(Tier(With("doca_memos", "prefault: true")), memory);
}

TEST_F(ConfigShared, AWeightedPolicyOfThreeLevelsLoads) {
  const Config config = Accepted(Load(
      Stack({"type: hbm, capacity_gb: 1, offload_trigger: on_evict, offload_to: warm",
             "type: memory, group: warm, weight: 3, offload_trigger: watermark, offload_to: [d, e]",
             "type: memory, group: warm, offload_trigger: watermark, high_watermark: 0.5",
             "type: nvme, path: /d, promote_trigger: on_hits, promote_hits: 3, promote_mode: move",
             "type: s3, bucket: b, enabled: false"},
            "entry_tier: warm")));
  EXPECT_EQ(config.tiers[1].placement,
            (PlacementConfig{.offload_trigger = OffloadTrigger::kWatermark,
                             .offload_to = {"d", "e"},
                             .group = "warm",
                             .weight = 3}));
  EXPECT_EQ(config.tiers[1].high_watermark, 0.9);
  EXPECT_EQ(config.tiers[1].low_watermark, 0.7);
  EXPECT_EQ(config.tiers[2].low_watermark, 0.5);
  EXPECT_EQ(config.tiers[3].placement, (PlacementConfig{.promote_trigger = PromoteTrigger::kOnHits,
                                                        .promote_hits = 3,
                                                        .promote_mode = PromoteMode::kMove}));
  EXPECT_EQ(config.entry_tier, "warm");
}

TEST_F(ConfigShared, PlacementsThatCannotWorkAreRefused) {
  const std::string dram = "type: memory, ";
  const std::string moves = "type: nvme, path: /moves, promote_mode: move";
  ExpectRefused(
      1,
      {{Stack({dram + "offload_to: a"}), "only go to later tiers"},
       {Stack({dram + "group: g", dram + "offload_to: g"}), "only go to later tiers"},
       {Stack({dram + "group: g, offload_to: b", dram + "group: g"}), "outside its own group"},
       {Stack({dram + "offload_to: bb", dram}), "unknown tier or group \"bb\""},
       {Stack({dram + "offload_to: []"}), "lists nothing"},
       {Stack({dram + "offload_to: b, offload_trigger: never", dram}), "remove one"},
       {Stack({"type: nvme, path: /a, offload_trigger: watermark"}), "needs a capacity_gb"},
       {Stack({dram + "promote_hits: 2"}), "needs \"promote_trigger: on_hits\""},
       {Stack({dram + "promote_trigger: on_hits, promote_hits: 1"}), "from 2 to 255"},
       {Stack({dram + "weight: 1"}), "needs a group"},
       {Stack({dram + "group: g, weight: 1000001"}), "from 1 to 1000000"},
       {Stack({dram + "group: g", dram, dram + "group: g"}), "\"b\" is between"},
       {Stack({dram + "group: b", dram}), "a tier that is not in it"},
       {Stack({"type: s3, bucket: b, promote_mode: move"}), "the other hosts"},
       {Stack({dram, moves}), "\"a\" writes through to \"b\""},
       {Stack({"type: nvme, path: /a, offload_trigger: write_through", moves}), "writes through"},
       {Stack({dram + "offload_trigger: on_evict", moves}, "durability: strict"), "only in memory"},
       {Stack({dram + "offload_to: b", dram + "promote_mode: move"}), "writes through"},
       {Stack({dram}, "entry_tier: z"), "unknown tier or group"},
       {Stack({}, "entry_tier: z"), "lists none"},
       {Stack({dram, dram + "enabled: false"}, "entry_tier: b"), "not enabled"}});
  EXPECT_TRUE(Load(Stack({dram + "offload_to: b", "type: nvme, path: /b", moves})));
  EXPECT_TRUE(Load(Stack({dram, dram + "promote_mode: move"})));
  EXPECT_TRUE(Load(Stack({dram + "enabled: false", moves})));
}

}  // namespace
}  // namespace kvtier::config
