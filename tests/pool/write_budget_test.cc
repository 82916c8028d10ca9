#include "support/rig.h"

namespace kvtier::write_budget_test {
namespace {

constexpr size_t kBlock = 16 * kKiB;

class Budgeted : public Rig {
 protected:
  /// Headers are charged too, so a second's worth is a little under that many blocks.
  TierConfig DiskTaking(double blocks_per_second) {
    TierConfig disk = Disk();
    disk.write_budget_tb_per_day = blocks_per_second * kBlock * 86400 / 1e12;
    return disk;
  }
  void Pass(double seconds) { now_ = now_.load() + Seconds(seconds); }
  static size_t Stored(const Statuses& statuses) {
    return static_cast<size_t>(std::ranges::count(statuses, Status::kOk));
  }
};

TEST_F(Budgeted, CutsAChainFromItsTailAndLosesNoWrite) {
  Open({MemoryTier(256 * kBlock), DiskTaking(10)});
  EXPECT_THAT(Put(Chain("a", 30), kBlock), AllAre(Status::kOk));
  EXPECT_TRUE(session_->Flush());
  EXPECT_EQ(TierAt(1).over_budget, 20);
  Reopen();
  EXPECT_EQ(Lookup(Chain("a", 30)), 10);
  EXPECT_EQ(Present(Chain("a", 30)), 10);
}

TEST_F(Budgeted, StillFailsAFlushForWhatADiskWithRoomInItsBudgetCannotHold) {
  TierConfig disk = DiskTaking(1000);
  disk.capacity_bytes = 4 * kBlock;
  Open({MemoryTier(256 * kBlock), disk});
  EXPECT_THAT(Put({"large"}, 8 * kBlock), AllAre(Status::kOk));
  EXPECT_FALSE(session_->Flush());
  EXPECT_EQ(TierAt(1).over_budget, 0);
}

TEST_F(Budgeted, RejectsWhatNoTierKeeps) {
  Open({DiskTaking(10)});
  EXPECT_EQ(Stored(Put(Chain("a", 30), kBlock)), 10);
  EXPECT_THAT(Put(Chain("a", 10), kBlock), AllAre(Status::kOk)) << "a repeat costs nothing";
  EXPECT_THAT(Put({"b"}, kBlock), AllAre(Status::kRejected));
  EXPECT_TRUE(session_->Flush());
}

TEST_F(Budgeted, RejectsStrictPutsThatTheDiskDoesNotTake) {
  config_.durability = Durability::kStrict;
  Open({MemoryTier(256 * kBlock), DiskTaking(10)});
  EXPECT_EQ(Stored(Put(Chain("a", 30), kBlock)), 10);
  EXPECT_EQ(Present(Chain("a", 30)), 10);
}

TEST_F(Budgeted, WritesNoTailWithoutItsHead) {
  Open({MemoryTier(256 * kBlock), DiskTaking(10)});
  Put(Chain("a", 20), kBlock);
  ASSERT_TRUE(session_->Flush());
  Pass(100);
  Put(Chain("a", 5, 20), kBlock, {"a19"});
  ASSERT_TRUE(session_->Flush());
  EXPECT_EQ(TierAt(1).blocks, 10);
}

TEST_F(Budgeted, WritesARefusedHeadWhenItsConversationGoesOn) {
  Open({MemoryTier(256 * kBlock), DiskTaking(10)});
  Put(Chain("a", 20), kBlock);
  ASSERT_TRUE(session_->Flush());
  Pass(100);
  ASSERT_EQ(Hits(Chain("a", 20), kBlock), 20);
  Put(Chain("a", 5, 20), kBlock, {"a19"});
  Reopen();
  EXPECT_EQ(Hits(Chain("a", 25), kBlock), 25);
}

TEST_F(Budgeted, DropsWhatWouldMoveDownAndHoldsNoPutUp) {
  TierConfig memory = MemoryTier(32 * kBlock);
  memory.placement.offload_trigger = OffloadTrigger::kOnEvict;
  Open({memory, DiskTaking(10)});
  for (int i = 0; i < 10; ++i)
    EXPECT_THAT(Put(Chain(std::to_string(i) + "-", 10), kBlock), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(1).writes, 10);
  EXPECT_TRUE(session_->Flush());
}

TEST_F(Budgeted, SpendsItsRateOnChainsThatReturnAndOnAllRanksAlike) {
  constexpr size_t kSeconds = 300;
  constexpr size_t kRate = 16;
  Open({DiskTaking(kRate)});
  const auto chain = [](const char* kind, size_t time, int rank, size_t blocks) {
    return Chain(kind + std::to_string(time) + "/" + std::to_string(rank) + "/", blocks);
  };
  size_t hits = 0;
  size_t splits = 0;
  for (size_t time = 0; time < kSeconds; ++time, Pass(1)) {
    const size_t first = Stored(Put(chain("once", time, 0, 16), kBlock));
    const size_t second = Stored(Put(chain("once", time, 1, 16), kBlock));
    splits += first > second + 1 || second > first + 1 ? 1 : 0;
    for (const int rank : {0, 1}) Put(chain("chat", time, rank, 4), kBlock);
    const size_t run =
        std::min(Lookup(chain("chat", time - 5, 0, 4)), Lookup(chain("chat", time - 5, 1, 4)));
    if (time >= kSeconds / 2) hits += run;
  }
  EXPECT_LE(TierAt(0).writes, kRate * kSeconds + 1);
  EXPECT_GE(TierAt(0).writes, kRate * kSeconds * 9 / 10);
  EXPECT_GE(hits, 4 * kSeconds / 2 * 95 / 100);
  EXPECT_LE(splits, kSeconds / 10);
}

}  // namespace
}  // namespace kvtier::write_budget_test
