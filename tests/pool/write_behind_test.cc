#include "support/rig.h"

namespace kvtier::write_behind_test {
namespace {

constexpr size_t kBlock = 64 * kKiB;
constexpr Lineage kUnrelated{.chain = false};

class WritingBehind : public Rig {
 protected:
  WritingBehind() { config_.tiers = {MemoryTier(64 * kBlock), Disk()}; }

  Faults& drive_ = FaultsOf();
};

TEST_F(WritingBehind, AcknowledgesFromMemoryAndLosesNothingThatMemoryEvicts) {
  Open();
  EXPECT_THAT(Put(Chain("a", 500), kBlock, kUnrelated), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(0).writes, 500);
  EXPECT_EQ(Hits(Chain("a", 500), kBlock), 500);
  Reopen();
  EXPECT_EQ(Hits(Chain("a", 500), kBlock), 500);
}

TEST_F(WritingBehind, SendsWhatMemoryCannotHoldStraightToDisk) {
  Open();
  EXPECT_THAT(Put(Chain("a", 200), kBlock), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(0).blocks, 64);
  EXPECT_THAT(Put({"huge"}, 100 * kBlock), AllAre(Status::kOk));
  Reopen();
  EXPECT_EQ(Hits(Chain("a", 200), kBlock) + Hits({"huge"}, 100 * kBlock), 201);
}

TEST_F(WritingBehind, KeepsTheHeadOfAChainThatIsLongerThanTheDiskTier) {
  Open({MemoryTier(16 * kMiB), Disk(100 * kBlock)});
  for (size_t first = 0; first < 240; first += 6) {
    const std::string parent = "a" + std::to_string(first - 1);
    ASSERT_THAT(Put(Chain("a", 6, first), kBlock, {parent}), AllAre(Status::kOk));
  }
  Reopen();
  EXPECT_EQ(Lookup(Chain("a", 240)), 100);
}

TEST_F(WritingBehind, RejectsPutsThatOutrunTheDiskAndKeepsEveryOneItAcknowledged) {
  config_.timeouts.call_s = 0.5;
  Open();
  drive_.writes.Close();
  const Statuses statuses = Put(Chain("a", 100), kBlock, kUnrelated);
  EXPECT_THAT(Statuses(statuses.begin(), statuses.begin() + 32), AllAre(Status::kOk));
  EXPECT_THAT(Statuses(statuses.begin() + 32, statuses.end()), AllAre(Status::kRejected));
  EXPECT_EQ(session_->GetStats().write_behind_bytes, 32 * kBlock);
  EXPECT_EQ(Hits(Chain("a", 100), kBlock), 32);
  drive_.writes.Open();
  config_.timeouts.call_s = 60;
  Reopen();
  EXPECT_EQ(Hits(Chain("a", 100), kBlock), 32);
}

TEST_F(WritingBehind, DoesNotReviveABlockThatWasRemovedWhileItWasBeingWritten) {
  Open();
  drive_.writes.Close();
  Put({"writing"}, kBlock);
  drive_.writes.AwaitArrival();
  Put({"queued"}, kBlock);
  EXPECT_THAT(Remove({"writing", "queued"}), AllAre(Status::kOk));
  Put({"writing"}, kBlock, {}, 1);
  drive_.writes.Open();
  Reopen();
  EXPECT_EQ(Present({"queued"}), 0);
  EXPECT_THAT(Get({"writing"}, kBlock, 1), AllAre(Status::kOk));
}

TEST_F(WritingBehind, DoesNotReviveABlockThatWasClearedWhileItWasBeingWritten) {
  Open();
  drive_.writes.Close();
  Put({"a"}, kBlock);
  drive_.writes.AwaitArrival();
  ASSERT_TRUE(Clear());
  drive_.writes.Open();
  Reopen();
  EXPECT_EQ(TierAt(1).blocks, 0);
}

TEST_F(WritingBehind, FailsOneFlushForLostPutsAndARepeatMendsThem) {
  Open();
  drive_.write_errno = ENOSPC;
  EXPECT_THAT(Put(Chain("a", 2), kBlock), AllAre(Status::kOk));
  EXPECT_THAT(session_->Flush().error().message, testing::HasSubstr("2 acknowledged blocks"));
  EXPECT_EQ(session_->GetStats().lost_writes, 2);
  EXPECT_EQ(Hits(Chain("a", 2), kBlock), 2);
  drive_.write_errno = 0;
  Put(Chain("a", 2), kBlock);
  Reopen();
  EXPECT_EQ(Hits(Chain("a", 2), kBlock), 2);
}

TEST_F(WritingBehind, FailsTheFlushEvenIfAnotherCallMetTheFailedSync) {
  Open({Disk()});
  Put({"a"}, kBlock);
  drive_.fail_sync = true;
  EXPECT_THAT(Remove({"other"}), AllAre(Status::kIoError));
  drive_.fail_sync = false;
  EXPECT_FALSE(session_->Flush());
  EXPECT_TRUE(session_->Flush());
}

TEST_F(WritingBehind, WritesARepeatAgainAfterAFailedSyncAndKeepsWhatWasSyncedBefore) {
  Open({Disk()});
  Put({"old"}, kBlock);
  ASSERT_TRUE(session_->Flush());
  Put({"new"}, kBlock);
  drive_.fail_sync = true;
  EXPECT_FALSE(session_->Flush());
  drive_.fail_sync = false;
  Put({"old", "new"}, kBlock);
  EXPECT_EQ(TierAt(0).writes, 3);
}

TEST_F(WritingBehind, FailsTheFlushIfTheFolderWasDeleted) {
  Open();
  remove_all(Drive());
  Put({"a"}, kBlock);
  EXPECT_THAT(session_->Flush().error().message, testing::HasSubstr("deleted"));
}

TEST_F(WritingBehind, ReportsALossEvenIfAnEarlierFlushTimedOut) {
  config_.timeouts.flush_s = 0.5;
  Open();
  drive_.write_errno = ENOSPC;
  drive_.syncs.Close();
  Put({"a"}, kBlock);
  EXPECT_EQ(session_->Flush().error().code, ErrorCode::kTimeout);
  drive_.syncs.Open();
  EXPECT_TRUE(Eventually([&] { return session_->Flush().error().code == ErrorCode::kIo; }));
}

TEST_F(WritingBehind, LeavesRoomInTheQueueBehindAHugeBlock) {
  Open();
  drive_.writes.Close();
  EXPECT_THAT(Put({"huge"}, 50 * kBlock), AllAre(Status::kOk));
  EXPECT_THAT(Put({"small"}, kBlock), AllAre(Status::kOk));
  drive_.writes.Open();
}

TEST_F(WritingBehind, GoesOnToTheOtherDrivesWhileOneIsStalled) {
  config_.timeouts.call_s = 0.5;
  config_.tiers[1].paths.push_back(Drive(1));
  Open();
  drive_.writes.Close();
  Put({"stuck"}, kBlock);
  ASSERT_TRUE(Eventually([&] { return TierAt(1).state == "degraded"; }));
  for (const std::string& key : Chain("a", 100)) {
    EXPECT_TRUE(Eventually([&] { return Put({key}, kBlock)[0] == Status::kOk; }));
  }
  drive_.writes.Open();
  config_.timeouts.call_s = 60;
  Reopen();
  EXPECT_EQ(Hits(Chain("a", 100), kBlock) + Hits({"stuck"}, kBlock), 101);
}

TEST_F(WritingBehind, StrictPutsGoOnOnceADeadDriveHasBeenReported) {
  config_.durability = Durability::kStrict;
  config_.tiers[1].paths.push_back(Drive(1));
  Open();
  drive_.write_errno = EIO;
  drive_.fail_sync = true;
  Put({"first"}, kBlock);
  EXPECT_THAT(Put(Chain("a", 100), kBlock), AllAre(Status::kOk));
}

TEST_F(WritingBehind, FlushEndsAtItsDeadlineBehindAStalledSync) {
  config_.timeouts.flush_s = 0.2;
  Open({Disk()});
  drive_.syncs.Close();
  Put({"a"}, kBlock);
  EXPECT_EQ(session_->Flush().error().code, ErrorCode::kTimeout);
  drive_.syncs.Open();
}

TEST_F(WritingBehind, UsesTheNextDiskTierWhenTheFirstFails) {
  config_.tiers.push_back(DiskTier({Drive(1)}, 64 * kMiB));
  Open();
  drive_.write_errno = EIO;
  Put(Chain("a", 20), kBlock);
  Reopen();
  EXPECT_EQ(Hits(Chain("a", 20), kBlock), 20);
  EXPECT_EQ(TierAt(2).hits, 20);
}

TEST_F(WritingBehind, RelaxedPutsDoNotSyncAndStrictOnesDo) {
  Open();
  Put({"a"}, kBlock);
  ASSERT_TRUE(Eventually([&] { return TierAt(1).blocks == 1; }));
  EXPECT_EQ(drive_.sync_count, 0);

  config_.durability = Durability::kStrict;
  Open();
  EXPECT_THAT(Put(Chain("b", 5), kBlock), AllAre(Status::kOk));
  EXPECT_EQ(drive_.sync_count, 1);
  EXPECT_EQ(Hits(Chain("b", 5), kBlock), 5);
  EXPECT_EQ(TierAt(0).hits, 5);
  Open();
  EXPECT_EQ(Hits(Chain("b", 5), kBlock), 5);
}

TEST_F(WritingBehind, StrictPutsReportAFailedWriteOrSync) {
  config_.durability = Durability::kStrict;
  Open();
  drive_.write_errno = EIO;
  EXPECT_THAT(Put({"a"}, kBlock), AllAre(Status::kIoError));
  EXPECT_EQ(Present({"a"}), 0);
  drive_.write_errno = 0;
  drive_.fail_sync = true;
  EXPECT_THAT(Put({"b"}, kBlock), AllAre(Status::kIoError));
}

}  // namespace
}  // namespace kvtier::write_behind_test
