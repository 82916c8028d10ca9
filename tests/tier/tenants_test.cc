#include <list>
#include <random>

#include "support/tenant_rig.h"

namespace kvtier {
namespace {

using testing::ElementsAre;

// The values are from Python's hashlib.blake2b and the xxHash library, after docs/format.md.
TEST(TenantIdentity, IsStoredDataAndNeverChanges) {
  const Scope scope("chat", "nllama", 7);
  EXPECT_EQ(TenantTag("chat"), 0xd227fc);
  EXPECT_EQ(scope.stamp().id, 0xd227fc0312507b7f);
  EXPECT_EQ(scope.DigestOf("key"), (Digest{0xe0a665161769f2e2, 0x6220bb4c26d9023f}));
  EXPECT_EQ(scope.DigestOf({}), (Digest{0xeb8238b293e83a2d, 0x14e66f2016a956ca}));
}

/// One tier of 64 blocks, in memory or on disk.
class Quotas : public TenantRig, public testing::WithParamInterface<std::string_view> {
 protected:
  Quotas() { config_.tiers = {GetParam() == "disk" ? Disk(64 * kBlock) : MemoryTier(64 * kBlock)}; }
};

INSTANTIATE_TEST_SUITE_P(, Quotas, testing::Values("memory", "disk"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(Quotas, AreALimitThoughTheTierHasRoom) {
  AddTenant("a", 16);
  Open();
  EXPECT_EQ(Fill("a", 40), 40);
  EXPECT_EQ(Hits(Chain("k", 16, 24), kBlock), 16);
  EXPECT_THAT(Put({"large"}, 16 * kBlock + 1), AllAre(Status::kRejected));
  EXPECT_THAT(Blocks(), ElementsAre(0, 16));
  EXPECT_EQ(PartOf("a").evictions, 24);
  EXPECT_EQ(PartOf("").quota_bytes, 48 * kBlock);
}

TEST_P(Quotas, AreAGuaranteeAgainstBorrowersAndTheDefaultTenant) {
  AddTenant("a", 16);
  AddTenant("b", 8, true);
  Open();
  Fill("a", 16);
  Fill("b", 200);
  EXPECT_THAT(Put({"large"}, 49 * kBlock), AllAre(Status::kRejected));
  EXPECT_THAT(Blocks(), ElementsAre(0, 16, 48));
  Fill("", 200);
  EXPECT_THAT(Blocks(), ElementsAre(40, 16, 8));
  As("a");
  EXPECT_EQ(Hits(Chain("k", 16), kBlock), 16);
}

TEST_P(Quotas, TakeBackWhatWasBorrowedOldestFirst) {
  AddTenant("a", 24);
  AddTenant("b", 0, true);
  Open();
  Fill("b", 64);
  EXPECT_EQ(Fill("a", 24), 24);
  EXPECT_EQ(PartOf("a").evictions, 0);
  As("b");
  EXPECT_EQ(Hits(Chain("k", 40, 24), kBlock), 40);
}

TEST_P(Quotas, LeaveBorrowersEqualPartsOfWhatIsSpare) {
  AddTenant("a", 4, true);
  AddTenant("b", 20, true);
  Open();
  Fill("a", 64);
  Fill("b", 200);
  EXPECT_NEAR(Blocks()[1], 24, 1);
  Fill("a", 200, 64);
  EXPECT_NEAR(Blocks()[2], 40, 1);
  EXPECT_EQ(TierAt(0).blocks, 64);
}

TEST_P(Quotas, AreNotDrainedOnTheWayToTheLowWatermark) {
  config_.tiers[0].low_watermark = 0.5;
  AddTenant("a", 24);
  Open();
  Fill("a", 16);
  Fill("", 48);
  Fill("a", 1, 16);
  EXPECT_THAT(Blocks(), ElementsAre(15, 17));
}

TEST_P(Quotas, KeepChainsGoingTailFirst) {
  AddTenant("a", 16);
  AddTenant("b", 0, true);
  Open();
  const Names chain = Chain("c", 64);
  As("b");
  Put(chain, kBlock);
  As("a");
  EXPECT_EQ(std::ranges::count(Put(chain, kBlock), Status::kOk), 16);
  Put(Chain("d", 6), kBlock);
  EXPECT_EQ(Lookup(chain), 10);
  As("b");
  EXPECT_EQ(Lookup(chain), 48);
}

TEST_P(Quotas, AreFreedByRemoveAndClear) {
  AddTenant("a", 16);
  Open();
  Fill("", 4);
  Fill("a", 12);
  Remove(Chain("k", 5));
  As("a", "other");
  Put(Chain("k", 3), kBlock);
  EXPECT_EQ(PartOf("a").used_bytes, 10 * kBlock);
  ASSERT_TRUE(Clear());
  EXPECT_THAT(Blocks(), ElementsAre(4, 7));
  Fill("a", 9, 100);
  EXPECT_EQ(PartOf("a").used_bytes, 16 * kBlock);
  EXPECT_EQ(PartOf("a").evictions, 0);
}

// Each tenant is a list by last use. Room comes from whoever is furthest past its quota.
TEST_P(Quotas, AgreeWithAModel) {
  const Names names = {"", "a", "b", "c"};
  const std::vector<int64_t> quotas = {22, 20, 13, 9};
  for (size_t i = 1; i < names.size(); ++i) AddTenant(names[i], quotas[i], i > 1);
  Open();
  std::vector<std::list<std::string>> model(names.size());
  std::mt19937 random(3);
  for (int step = 0; step < 2000; ++step) {
    const size_t who = (step / 250 + random() % 3) % names.size();
    const std::string key = std::to_string(random() % 60);
    std::list<std::string>& own = model[who];
    As(names[who]);
    const bool had = own.remove(key) > 0;
    if (const unsigned verb = random() % 400; verb == 0) {
      ASSERT_TRUE(Clear());
      own.clear();
    } else if (verb < 8) {
      ASSERT_THAT(Remove({key}), AllAre(had ? Status::kOk : Status::kMiss)) << step;
    } else if (verb < 130) {
      ASSERT_EQ(Hits({key}, kBlock), had) << step;
      if (had) own.push_back(key);
    } else {
      ASSERT_THAT(Put({key}, kBlock), AllAre(Status::kOk)) << step;
      own.push_back(key);
    }
    const auto excess = [&](size_t i) { return std::ssize(model[i]) - quotas[i]; };
    if (excess(1) > 0) model[1].pop_front();
    const std::vector<uint64_t> blocks = Blocks();
    const int64_t furthest = std::max({excess(0), excess(2), excess(3)});
    // The model leaves a tie open.
    for (size_t i = 0; i < model.size() && excess(0) + excess(1) + excess(2) + excess(3) > 0; ++i) {
      if (excess(i) == furthest && blocks[i] < model[i].size()) model[i].pop_front();
    }
    for (size_t i = 0; i < model.size(); ++i) ASSERT_EQ(blocks[i], model[i].size()) << step;
  }
  for (const std::string& name : names) EXPECT_GT(PartOf(name).evictions, 0) << name;
}

using Tenants = TenantRig;

TEST_F(Tenants, AFloodOfTinyBlocksWithLongNamesCrowdsNobodyOutOfMemory) {
  AddTenant("a", 32);
  AddTenant("b", 32);
  Open({MemoryTier(64 * kBlock)});
  Fill("a", 16);
  As("b", std::string(kMaxNamespaceBytes, 'n'));
  EXPECT_THAT(Put(Chain(std::string(1000, 'k'), 1200), 1, {.chain = false}), AllAre(Status::kOk));
  As("b");
  EXPECT_THAT(Put(Chain("k", 2000), 1, {.chain = false}), AllAre(Status::kOk));
  EXPECT_LE(TierAt(0).footprint_bytes, 33 * kBlock);
  Fill("a", 16, 16);
  EXPECT_EQ(Hits(Chain("k", 32), kBlock), 32);
}

// The tier itself has half as much again as its capacity, for padding and headers.
TEST_F(Tenants, AFloodOfTinyBlocksTakesNoMoreOfADiskThanItsShare) {
  AddTenant("a", 16);
  Open({Disk()});
  for (const size_t name_bytes : {size_t{1}, kPageBytes - 200, kMaxNamespaceBytes}) {
    As("a", std::string(name_bytes, 'n'));
    for (const std::string& key : Chain("k", 100)) ASSERT_THAT(Put({key}, 1), AllAre(Status::kOk));
    EXPECT_LE(TierAt(0).footprint_bytes, 24 * kBlock) << name_bytes;
  }
}

TEST_F(Tenants, OneWhoseDiskQuotaIsFullCostsTheRestOfItsBatchNothing) {
  for (const char* name : {"full", "none", "fine"}) AddTenant(name, 16);
  config_.host.tenants[0].quota_bytes["disk"] = 4 * kBlock;
  config_.host.tenants[1].quota_bytes["disk"] = kBlock / 2;
  Faults& faults = FaultsOf();
  Open({MemoryTier(512 * kBlock), Disk()});
  faults.writes.Close();
  Fill("", 1);
  faults.writes.AwaitArrival();
  const Names chain = Chain("c", 8);
  for (size_t i = 0; i < chain.size(); ++i) {
    for (const char* name : {"full", "none", "fine"}) {
      As(name);
      Put({chain[i]}, kBlock, i > 0 ? Lineage{chain[i - 1]} : Lineage());
    }
  }
  Session loser(pool_.lock(), "none", "test");
  faults.writes.Open();
  EXPECT_TRUE(session_->Flush());
  EXPECT_FALSE(loser.Flush());
  EXPECT_THAT(Blocks(1), ElementsAre(1, 4, 0, 8));
  EXPECT_EQ(session_->GetStats().lost_writes, 8);
}

TEST_F(Tenants, KeepTheirAccountsOverARestartWhateverTheirOrder) {
  AddTenant("a", 16);
  AddTenant("b", 16);
  Open({Disk(64 * kBlock)});
  Fill("a", 16);
  Fill("b", 5);
  Fill("", 7);
  std::ranges::reverse(config_.host.tenants);
  Reopen();
  EXPECT_THAT(Blocks(), ElementsAre(7, 5, 16));
  EXPECT_EQ(PartOf("b").used_bytes, 5 * kBlock);
  Fill("a", 1, 16);
  Fill("", 100);
  EXPECT_THAT(Blocks(), ElementsAre(43, 5, 16));
}

TEST_F(Tenants, ADiskThatShrinksTakesFromBorrowersFirst) {
  AddTenant("a", 16);
  Open({Disk(64 * kBlock)});
  Fill("a", 16);
  Fill("", 48);
  config_.tiers = {Disk(20 * kBlock)};
  Reopen();
  EXPECT_THAT(Blocks(), ElementsAre(4, 16));
}

TEST_F(Tenants, OneThatIsDroppedLeavesItsBlocksUnreadableAndEvictable) {
  AddTenant("a", 16);
  AddTenant("gone", 16);
  Open({Disk(64 * kBlock)});
  Fill("a", 16);
  Fill("gone", 16);
  config_.host.tenants.pop_back();
  Reopen();
  EXPECT_THAT(Blocks(), ElementsAre(16, 16));
  EXPECT_EQ(Present(Chain("k", 16)), 0);
  Fill("", 48);
  EXPECT_EQ(Hits(Chain("k", 48), kBlock), 48);
  EXPECT_THAT(Blocks(), ElementsAre(48, 16));
}

TEST_F(Tenants, DivideASmallerFallbackInTheSameProportion) {
  AddTenant("a", 48);
  AddTenant("b", 16);
  WriteAll(Drive(), "not a directory");
  config_.fallback_local = DiskTier({Drive(1)}, 16 * kBlock);
  config_.fallback_local->name = "fallback";
  Open({Disk(64 * kBlock)});
  Fill("a", 20);
  Fill("b", 20);
  EXPECT_THAT(Blocks(), ElementsAre(0, 12, 4));
}

}  // namespace
}  // namespace kvtier
