#include "support/tenant_rig.h"

namespace kvtier {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;

class EvictGrace : public TenantRig {
 protected:
  EvictGrace() {
    config_.shared_evict_grace_s = 10;
    config_.tiers = {MemoryTier(16 * kBlock)};
  }
  void TearDown() override { session_ = nullptr; }

  void Pass(seconds time) { now_ = now_.load() + time; }

  const Names oldest_ = Chain("k", 4);
  const Names all_ = Chain("k", 16);
  std::atomic<uint64_t> free_bytes_ = kGiB;
};

TEST_F(EvictGrace, SparesABlockForThePeriodAfterItsLastLookup) {
  for (const TierConfig& tier : {MemoryTier(16 * kBlock), Disk(16 * kBlock)}) {
    Open({tier});
    Fill("", 16);
    Lookup(oldest_);
    Pass(seconds(9));
    Lookup({"k0"});
    EXPECT_EQ(Fill("", 40, 100), 40);
    EXPECT_EQ(Present(all_), 4);
    Pass(seconds(1));
    Fill("", 40, 200);
    EXPECT_EQ(Present(all_), 1);
    Pass(seconds(9));
    Fill("", 40, 300);
    EXPECT_EQ(Present(all_), 0);
  }
}

TEST_F(EvictGrace, ComesFromNoOtherCall) {
  Open();
  Fill("", 16);
  Present(all_);
  session_->Find(Views(all_), Probe::kUseAll);
  Get(all_, kBlock);
  Fill("", 16);
  EXPECT_EQ(Fill("", 16, 100), 16);
  EXPECT_EQ(Present(all_), 0);
}

TEST_F(EvictGrace, EndsWithTheBlock) {
  Open();
  Fill("", 16);
  Lookup(all_);
  EXPECT_EQ(Fill("", 1, 100), 0);
  EXPECT_THAT(Remove(oldest_), AllAre(Status::kOk));
  EXPECT_EQ(Fill("", 20, 100), 20);
  EXPECT_EQ(Present(all_), 12);
}

TEST_F(EvictGrace, MakesAFullTierRefuseWithoutWaitingUntilTheFirstBlockIsFree) {
  Open();
  Fill("", 16);
  Lookup({"k7"});
  Pass(seconds(5));
  Lookup(Chain("k", 7));
  Lookup(Chain("k", 8, 8));
  const Deadline deadline = session_->deadlines().Call();
  EXPECT_THAT(Put({"next"}, kBlock, {"k7"}), AllAre(Status::kRejected));
  EXPECT_EQ(Fill("", 2000, 100), 0);
  EXPECT_LT(Now(), deadline);
  Pass(seconds(5));
  EXPECT_EQ(Fill("", 1, 100), 1);
  EXPECT_EQ(Present(all_), 15);
  EXPECT_EQ(Present({"k7"}), 0);
}

TEST_F(EvictGrace, SendsAPutToTheNextTier) {
  Open({MemoryTier(16 * kBlock), Disk()});
  Fill("", 16);
  ASSERT_TRUE(session_->Flush());
  Lookup(all_);
  EXPECT_EQ(Fill("", 4, 100), 4);
  EXPECT_EQ(Hits(Chain("k", 4, 100), kBlock), 4);
  EXPECT_EQ(TierAt(0).evictions, 0);
}

TEST_F(EvictGrace, YieldsToTheFreeSpaceFloor) {
  FaultsOf().free_bytes = [this] { return free_bytes_.load(); };
  config_.tiers = {Disk()};
  config_.tiers[0].min_free_bytes = 20 * kMiB;
  Open();
  Fill("", 16);
  ASSERT_EQ(Lookup(all_), 16);
  free_bytes_ = 0;
  EXPECT_TRUE(Eventually([&] { return Present(all_) == 0; }));
}

TEST_F(EvictGrace, YieldsToATenantOnlyAsFarAsItsQuota) {
  AddTenant("a", 6, true);
  AddTenant("b", 0, true);
  Open();
  Fill("b", 16);
  Lookup(all_);
  EXPECT_EQ(Fill("a", 30), 30);
  EXPECT_THAT(Blocks(), ElementsAre(0, 6, 10));
}

TEST_F(EvictGrace, DoesNotYieldToTheLowWatermark) {
  config_.tiers[0].low_watermark = 0.5;
  AddTenant("a", 6);
  Open();
  Fill("a", 2);
  Fill("", 14);
  Lookup(Chain("k", 14));
  Fill("a", 1, 2);
  EXPECT_THAT(Blocks(), ElementsAre(13, 3));
}

TEST_F(EvictGrace, WhenUnsetLeavesALookupOnlyToRefresh) {
  config_.shared_evict_grace_s = 0;
  Open();
  Fill("", 16);
  Lookup(oldest_);
  Fill("", 12, 100);
  EXPECT_EQ(Present(oldest_), 4);
  Fill("", 4, 200);
  EXPECT_EQ(Present(all_), 0);
}

}  // namespace
}  // namespace kvtier
