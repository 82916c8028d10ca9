#include "host/directory.h"
#include "support/rig.h"

namespace kvtier::open_pool_test {
namespace {

using std::filesystem::perms;
using testing::HasSubstr;

constexpr size_t kBlock = 5000;

class Opening : public Rig {
 protected:
  Opening() {
    config_.tiers = {MemoryTier(kMiB), Disk()};
    config_.fallback_local = DiskTier({Drive(1)}, 64 * kMiB);
    config_.fallback_local->name = "fallback_local";
  }

  /// Makes the first drive unreachable, as a lost mount would, and opens the pool without it.
  void Unplug() {
    EXPECT_TRUE(!session_ || session_->Flush());
    session_ = nullptr;
    create_directories(Drive());
    rename(Drive(), root_ / "away");
    WriteAll(Drive(), "");
    Open();
  }

  void PlugIn() {
    EXPECT_TRUE(session_->Flush());
    session_ = nullptr;
    remove(Drive());
    rename(root_ / "away", Drive());
    Open();
  }

  void AwaitJoining() {
    ASSERT_TRUE(Eventually([&] { return TierAt(1).state == "ready"; })) << TierAt(1).reason;
  }
};

TEST_F(Opening, MakesPrivateFilesAndLeavesTheGivenDirectoryAlone) {
  create_directories(Drive());
  permissions(Drive(), perms::all);
  Open();
  Put({"a"}, kBlock);
  ASSERT_TRUE(session_->Flush());
  EXPECT_EQ(status(Drive()).permissions(), perms::all);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(Drive())) {
    EXPECT_EQ(entry.status().permissions() & (perms::group_all | perms::others_all), perms::none)
        << entry.path();
  }
  EXPECT_FALSE(exists(Drive(1)));
}

TEST_F(Opening, FallsBackWhenTheDiskCannotBeUsed) {
  Unplug();
  EXPECT_EQ(TierAt(1).state, "skipped");
  EXPECT_THAT(TierAt(1).reason, HasSubstr("Not a directory"));
  Put({"a"}, kBlock);
  Reopen();
  EXPECT_EQ(Hits({"a"}, kBlock), 1);
  EXPECT_EQ(TierAt(2).hits, 1);
}

TEST_F(Opening, SkipsADirectoryThatIsLocked) {
  const auto holder = Directory::Open(Drive());
  Open();
  EXPECT_THAT(TierAt(1).reason, HasSubstr("locked"));
  EXPECT_EQ(TierAt(2).state, "ready");
}

TEST_F(Opening, SkipsAnEmptyDiskThatIsBelowItsFloor) {
  config_.tiers[1].min_free_bytes = uint64_t{1} << 50;
  Open();
  EXPECT_THAT(TierAt(1).reason, HasSubstr("min_free_gb"));
}

TEST_F(Opening, StaysInMemoryIfNoDiskIsEnabledAndSaysWhichTierIsOff) {
  config_.tiers[1].enabled = false;
  testing::internal::CaptureStderr();
  Open();
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("\"disk\" is listed but not enabled"));
  EXPECT_EQ(TierAt(1).state, "disabled");
  EXPECT_TRUE(is_empty(root_));
}

TEST_F(Opening, FailsWithEveryReasonIfNothingCanBeUsed) {
  config_.tiers = {Disk()};
  WriteAll(Drive(0), "");
  WriteAll(Drive(1), "");
  const Error error = TryOpen().error();
  EXPECT_EQ(error.code, ErrorCode::kUnavailable);
  EXPECT_THAT(error.message,
              testing::AllOf(HasSubstr("\"disk\""), HasSubstr("\"fallback_local\"")));
}

TEST_F(Opening, BindsMemoryToANodeAndRefusesOneThatDoesNotExist) {
  config_.tiers[0].numa_node = 1000;
  EXPECT_EQ(TryOpen().error().code, ErrorCode::kConfig);
  config_.tiers[0].numa_node = 0;
  Open();
  EXPECT_THAT(TierAt(0).access, HasSubstr("on NUMA node 0"));
}

TEST_F(Opening, MapsAPoolFarLargerThanTheMachineWithoutTouchingIt) {
  Open({MemoryTier(256 * kGiB)});
  Put({"a"}, kBlock);
  EXPECT_EQ(Hits({"a"}, kBlock), 1);
}

TEST_F(Opening, RefusesANewerFormatUntouched) {
  create_directories(FileOf(""));
  WriteAll(FileOf("generations"), "kvtier-format 2\n");
  WriteAll(FileOf("blocks"), "theirs");
  Open();
  Remove({"a"});
  EXPECT_THAT(TierAt(1).reason, HasSubstr("format 2"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(FileOf("")), {}), 2);
  EXPECT_EQ(ReadAll(FileOf("blocks")), "theirs");
}

TEST_F(Opening, ADriveLearnsWhatWasRemovedWhileItWasAway) {
  Open();
  ASSERT_TRUE(Clear());  // So that the two drives' generations differ.
  Put({"a", "b"}, kBlock);
  Unplug();
  Remove({"a"});
  PlugIn();
  EXPECT_EQ(Present({"a"}), 0);
  Put({"a"}, kBlock);
  Reopen();
  EXPECT_EQ(Hits({"a", "b"}, kBlock), 2);
}

TEST_F(Opening, ADriveLearnsWhatWasClearedWhileItWasAway) {
  Open();
  Put({"a"}, kBlock);
  Unplug();
  ASSERT_TRUE(Clear());
  PlugIn();
  EXPECT_EQ(TierAt(1).blocks, 0);
}

TEST_F(Opening, TheFallbackLearnsWhatWasRemovedWhileItWasIdle) {
  Unplug();
  Put({"a", "b"}, kBlock);
  PlugIn();
  Remove({"a"});
  Unplug();
  EXPECT_EQ(Present({"a"}), 0);
  EXPECT_EQ(Hits({"b"}, kBlock), 1);
}

TEST_F(Opening, ADisabledTierLearnsWhatWasRemovedWhileItWasOff) {
  Open();
  Put({"a", "b"}, kBlock);
  config_.tiers[1].enabled = false;
  Reopen();
  Remove({"a"});
  config_.tiers[1].enabled = true;
  Open();
  EXPECT_EQ(Present({"a"}), 0);
  EXPECT_EQ(Present({"b"}), 1);
}

TEST_F(Opening, AFallbackThatAnotherStoreCreatesLaterLearnsWhatWasCleared) {
  Open();
  auto owner = std::move(session_);
  Open();
  Put({"a"}, kBlock);
  Reopen();
  session_ = nullptr;
  ASSERT_TRUE(owner->Clear(Now() + std::chrono::minutes(1)));
  Open();
  EXPECT_EQ(TierAt(2).state, "ready");
  EXPECT_EQ(Present({"a"}), 0);
}

TEST_F(Opening, ALockedOutStoreSaysWhatItCannotDoAndLeavesTheOwnersBlocksAlone) {
  config_.fallback_local.reset();
  Open();
  Put({"a"}, kBlock);
  auto owner = std::move(session_);
  Open();
  EXPECT_THAT(Remove({"a"}), AllAre(Status::kIoError));
  EXPECT_THAT(Clear().error().message, HasSubstr("locked"));
  EXPECT_TRUE(session_->Flush());
  Put({"b"}, kBlock);
  EXPECT_THAT(session_->Flush().error().message, HasSubstr("in memory only"));
  session_ = std::move(owner);
  Reopen();
  EXPECT_EQ(Hits({"a"}, kBlock), 1);
}

TEST_F(Opening, GenerationsThatCannotBeReadJustNowCostNoBlock) {
  Open();
  Put({"a"}, kBlock);
  Reopen();
  session_ = nullptr;
  const std::string generations = ReadAll(FileOf("generations"));
  remove(FileOf("generations.copy"));
  remove(FileOf("generations"));
  create_symlink("generations", FileOf("generations"));
  Open();
  EXPECT_EQ(TierAt(1).state, "skipped");
  session_ = nullptr;
  remove(FileOf("generations"));
  WriteAll(FileOf("generations"), generations);
  WriteAll(FileOf("generations.copy"),
           std::string(generations).replace(generations.find('1'), 1, "3"));
  Open();
  EXPECT_EQ(Hits({"a"}, kBlock), 1);
}

TEST_F(Opening, AFlushSavesTheGenerationThatAClearCouldNot) {
  Open();
  create_directory(FileOf("generations.new"));
  EXPECT_FALSE(Clear());
  Put({"a"}, kBlock);
  EXPECT_FALSE(session_->Flush());
  remove(FileOf("generations.new"));
  Reopen();
  EXPECT_EQ(Hits({"a"}, kBlock), 1);
}

TEST_F(Opening, ARemovalThatNoDriveCanRecordIsReported) {
  config_.fallback_local.reset();
  Unplug();
  EXPECT_THAT(Remove({"a"}), AllAre(Status::kIoError));
  EXPECT_THAT(Clear().error().message, HasSubstr("cannot be reached"));
}

TEST_F(Opening, DrivesThatHangAreSkippedTogetherAndJoinWhenTheyAnswer) {
  config_.tiers.push_back(DiskTier({Drive(2)}, 64 * kMiB));
  config_.tiers[2].name = "second";
  config_.tiers.push_back(DiskTier({Drive(3)}, 64 * kMiB));
  config_.tiers[3].name = "sound";
  config_.circuit_breaker.open_s = 0.02;
  Open();
  Put({"a", "b"}, kBlock);
  ASSERT_TRUE(session_->Flush());
  session_ = nullptr;

  Gate hang;
  hang.Close();
  std::atomic<int> questions = 0;
  for (const int drive : {0, 2}) {
    FaultsOf(drive).free_bytes = [&] {
      ++questions;
      hang.Pass();
      return uint64_t{1} << 40;
    };
  }
  patience_ = std::chrono::seconds(2);
  Open();
  EXPECT_THAT(TierAt(1).reason, HasSubstr("did not answer"));
  EXPECT_EQ(TierAt(2).state, "skipped");
  EXPECT_EQ(TierAt(3).state, "ready");
  EXPECT_THAT(Remove({"a"}), AllAre(Status::kMiss));
  EXPECT_EQ(questions, 2) << "a drive that hangs must cost one thread";

  hang.Open();
  AwaitJoining();
  EXPECT_TRUE(Eventually([&] { return TierAt(2).state == "ready"; }));
  EXPECT_EQ(Present({"a"}), 0);
  EXPECT_EQ(Hits({"b"}, kBlock), 1);
  session_ = nullptr;
}

TEST_F(Opening, ADriveThatIsJoiningServesNothingAndMissesNoRemoval) {
  config_.circuit_breaker.open_s = 0.02;
  Open();
  Put({"before", "during", "kept"}, kBlock);
  Faults& faults = FaultsOf();
  Unplug();
  Remove({"before"});

  faults.writes.Close();
  create_directory_symlink(root_ / "away", root_ / "link");
  rename(root_ / "link", Drive());
  faults.writes.AwaitArrival();  // It is destroying the record of "before".
  EXPECT_EQ(TierAt(1).state, "skipped");
  EXPECT_EQ(Present({"before", "kept"}), 0);
  std::jthread remover([&] { EXPECT_THAT(Remove({"during"}), AllAre(Status::kOk)); });
  faults.writes.Open();
  remover.join();
  AwaitJoining();
  for (int run = 0; run < 2; ++run, Reopen()) {
    EXPECT_EQ(Present({"before", "during"}), 0);
    EXPECT_EQ(Hits({"kept"}, kBlock), 1);
  }
}

}  // namespace
}  // namespace kvtier::open_pool_test
