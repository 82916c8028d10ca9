#include <sys/stat.h>

#include <random>

#include "support/rig.h"
#include "tier/manifest.h"

namespace kvtier::restart_test {
namespace {

constexpr size_t kBlock = 5000;

class Restart : public Rig {
 protected:
  void SetUp() override {
    Open({Disk()});
    Put(keys_, kBlock);
    ASSERT_TRUE(session_->Flush());
    session_ = nullptr;
    manifest_ = ReadAll(FileOf("manifest.sqlite3"));
  }

  void OpenWithManifest(std::string_view contents) {
    session_ = nullptr;
    WriteAll(FileOf("manifest.sqlite3"), contents);
    Open();
  }

  void ExpectWorking() {
    ASSERT_THAT(Put(Chain("new", 50), kBlock), AllAre(Status::kOk));
    const size_t old_blocks = Hits(keys_, kBlock);
    Reopen();
    EXPECT_EQ(Hits(Chain("new", 50), kBlock), 50);
    EXPECT_EQ(Hits(keys_, kBlock), old_blocks);
  }

  const Names keys_ = Chain("a", 3000);
  std::string manifest_;
};

TEST_F(Restart, BringsBackEveryFlushedBlock) {
  Open();
  EXPECT_EQ(TierAt(0).recovered, 3000);
  EXPECT_EQ(TierAt(0).device_reads, 0);
  EXPECT_EQ(Hits(keys_, kBlock), 3000);
  EXPECT_LE(TierAt(0).index_bytes, 128 * 3000);
}

TEST_F(Restart, ServesAndAcceptsCallsWhileTheManifestLoads) {
  config_.recovery_wait_s = 0;
  config_.tiers.insert(config_.tiers.begin(), MemoryTier(kMiB));
  Open();
  EXPECT_THAT(Put({"a0"}, kBlock, {}, 1), AllAre(Status::kOk));
  EXPECT_THAT(Remove({"a1"}), AllAre(Status::kOk));
  ASSERT_TRUE(session_->Flush());
  EXPECT_EQ(Hits(keys_, kBlock), 2999) << "the first write of a0 wins";
}

TEST_F(Restart, WithASmallerCapacityKeepsTheHeadsAndShrinksTheFile) {
  Open({Disk(1000 * kBlock)});
  EXPECT_EQ(Lookup(keys_), 1000);
  EXPECT_EQ(Hits(keys_, kBlock), 1000);
  EXPECT_TRUE(Eventually([&] {
    struct stat file{};
    return stat(FileOf("blocks").c_str(), &file) == 0 && file.st_blocks * 512 < 9 << 20;
  }));
}

TEST_F(Restart, SurvivesAManifestThatIsEmptyOrRubbishOrCutShort) {
  for (const std::string& contents :
       {std::string(), Payload("rubbish", 50000), manifest_.substr(0, manifest_.size() / 2)}) {
    OpenWithManifest(contents);
    ExpectWorking();
  }
}

TEST_F(Restart, SurvivesRandomDamageToTheManifestWithMostBlocks) {
  const std::string blocks = ReadAll(FileOf("blocks"));
  std::mt19937 random(1);
  size_t hits = 0;
  for (size_t round = 0; round < 12; ++round) {
    std::string damaged = manifest_;
    // Some go for the header of a page, where SQLite itself notices.
    const size_t page = random() % (damaged.size() / 4096) * 4096;
    damaged[page + random() % (round % 3 == 0 ? 12 : 4096)] ^=
        static_cast<char>(1 + random() % 255);
    session_ = nullptr;
    WriteAll(FileOf("blocks"), blocks);
    OpenWithManifest(damaged);
    hits += Hits(keys_, kBlock);
    ExpectWorking();
  }
  EXPECT_GT(hits, 12 * 3000 * 3 / 4);
}

TEST_F(Restart, AStaleManifestRevivesNothingThatWasRemoved) {
  Open();
  ASSERT_THAT(Remove({"a5", "a2999"}), AllAre(Status::kOk));
  OpenWithManifest(manifest_);
  EXPECT_THAT(Get({"a5", "a2999"}, kBlock), AllAre(Status::kMiss));
  EXPECT_EQ(Hits(keys_, kBlock), 2998);
}

TEST_F(Restart, AStaleManifestRevivesNothingThatWasCleared) {
  const std::string blocks = ReadAll(FileOf("blocks"));
  Open();
  ASSERT_TRUE(Clear());
  WriteAll(FileOf("blocks"), blocks);
  OpenWithManifest(manifest_);
  EXPECT_EQ(TierAt(0).blocks, 0);

  session_ = nullptr;
  remove(FileOf("generations"));
  remove(FileOf("generations.copy"));
  OpenWithManifest(manifest_);
  EXPECT_EQ(Present(keys_), 0);
}

TEST_F(Restart, OneDamagedCopyOfTheGenerationsCostsNothing) {
  WriteAll(FileOf("generations"), "rubbish");
  Open();
  EXPECT_EQ(Present(keys_), 3000);
  EXPECT_EQ(ReadAll(FileOf("generations")), ReadAll(FileOf("generations.copy")));
}

TEST_F(Restart, OfTwoRowsForTheSameSpaceTheLaterWins) {
  {
    const auto manifest = Manifest::Open(FileOf("manifest.sqlite3")).value();
    ManifestRow earlier = manifest->ReadMore().front();
    earlier.location.sequence = 1;
    earlier.digest = Scope("", "test", 0).DigestOf("ghost");
    ASSERT_TRUE(manifest->Apply({.added = {earlier}}, true));
  }
  Open();
  EXPECT_EQ(Present({"ghost"}), 0);
  EXPECT_EQ(Hits(keys_, kBlock), 3000);
}

}  // namespace
}  // namespace kvtier::restart_test
