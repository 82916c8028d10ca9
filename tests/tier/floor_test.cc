#include <sys/stat.h>

#include "support/rig.h"

namespace kvtier::floor_test {
namespace {

constexpr size_t kBlock = 256 * kKiB;
constexpr uint64_t kDisk = 64 * kMiB;
constexpr uint64_t kFloor = 20 * kMiB;

/// A drive of kDisk bytes that another program also writes to.
class Floor : public Rig {
 protected:
  Floor() {
    FaultsOf().free_bytes = [this] { return FreeBytes(); };
    config_.tiers = {Disk(kGiB)};
    config_.tiers[0].min_free_bytes = kFloor;
  }
  void TearDown() override { session_ = nullptr; }

  uint64_t Taken() {
    struct stat file{};
    return stat(FileOf("blocks").c_str(), &file) == 0 ? file.st_blocks * 512 : 0;
  }
  uint64_t FreeBytes() { return kDisk - std::min(kDisk, Taken() + foreign_); }
  void PutChains(int first, int count) {
    for (int chain = first; chain < first + count; ++chain) {
      ASSERT_THAT(Put(Chain("k", 8, chain * 8), kBlock), AllAre(Status::kOk));
      ASSERT_GE(FreeBytes(), kFloor);
    }
  }

  std::atomic<uint64_t> foreign_ = 0;
};

TEST_F(Floor, StopsGrowthAndTheTierEvictsInstead) {
  Open();
  PutChains(0, 1);
  EXPECT_LE(Taken(), 5 * kMiB);
  PutChains(1, 39);
  EXPECT_GT(TierAt(0).used_bytes, 36 * kMiB);
  EXPECT_EQ(Hits(Chain("k", 128, 192), kBlock), 128);
}

TEST_F(Floor, HoldsWhenAnotherProgramTakesSpaceAndTheTierGrowsBackAfterwards) {
  Open();
  PutChains(0, 18);
  foreign_ = 24 * kMiB;
  ASSERT_TRUE(Eventually([&] { return FreeBytes() >= kFloor; }));
  EXPECT_EQ(Hits(Chain("k", 48, 96), kBlock), 48);
  foreign_ = 0;
  PutChains(18, 18);
  EXPECT_EQ(Hits(Chain("k", 144, 144), kBlock), 144);
}

TEST_F(Floor, GivesUpEverythingIfItMustAndRejectsPuts) {
  Open();
  PutChains(0, 4);
  foreign_ = kDisk;
  ASSERT_TRUE(Eventually([&] { return Taken() == 0; }));
  EXPECT_THAT(Put({"a"}, kBlock), AllAre(Status::kRejected));
}

TEST_F(Floor, ReclaimsSpaceThatALostManifestOrphaned) {
  Open();
  PutChains(0, 18);
  session_ = nullptr;
  remove(FileOf("manifest.sqlite3"));
  Open();
  PutChains(18, 18);
  EXPECT_EQ(Hits(Chain("k", 144, 144), kBlock), 144);
}

TEST_F(Floor, CostsOnlyTheFullDriveOfAStripe) {
  config_.tiers[0].paths.push_back(Drive(1));
  Open();
  PutChains(0, 16);
  foreign_ = kDisk;
  ASSERT_TRUE(Eventually([&] { return Taken() == 0; }));
  EXPECT_EQ(Hits(Chain("k", 128), kBlock), 64);
  EXPECT_THAT(Put(Chain("b", 64), kBlock), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(0).blocks, 128);
}

TEST_F(Floor, ClearGivesTheSpaceBack) {
  Open();
  PutChains(0, 8);
  ASSERT_TRUE(Clear());
  EXPECT_EQ(Taken(), 0);
}

}  // namespace
}  // namespace kvtier::floor_test
