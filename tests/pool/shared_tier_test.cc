// Shared tiers under faults and forced races. tests/python has their ordinary behaviour.

#include <future>

#include "support/rig.h"

namespace kvtier::shared_tier_test {
namespace {

using std::chrono::seconds;
constexpr size_t kSize = 300 * kKiB;

class SharedTier : public Rig {
 protected:
  void TearDown() override { Heal(); }

  void Heal() { faults().hold_reads = faults().hold_writes = faults().fail = false; }
  StoreFaults& faults() { return *store_faults_; }
  std::string State() { return session_->GetStats().tiers.back().state; }

  /// Leaves the keys in the shared tier alone, and opens it below `above`.
  void StartWith(const Names& keys, std::vector<TierConfig> above = {}) {
    Open({Shared()});
    ASSERT_THAT(Put(keys, kSize), AllAre(Status::kOk));
    above.push_back(Shared());
    Open(std::move(above));
  }

  std::vector<std::filesystem::path> Objects() {
    std::vector<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(Shared().paths[0])) {
      if (entry.is_regular_file() && entry.path().native().find("/blocks/") != std::string::npos)
        files.push_back(entry.path());
    }
    return files;
  }
};

TEST_F(SharedTier, AHungReadEndsAtItsDeadlineAndNeverReachesItsBuffer) {
  StartWith({"a"}, {MemoryTier(8 * kMiB)});
  config_.timeouts.call_s = 0.2;
  Open();
  faults().everything = faults().hold_reads = true;
  std::string buffer(kSize, 'x');
  BufferList buffers;
  buffers.Add(buffer.data(), buffer.size());
  EXPECT_THAT(session_->Get(Views({"a"}), buffers, ReadMode::kWhole, {}, Now() + seconds(1)),
              AllAre(Status::kTimeout));
  EXPECT_EQ(State(), "degraded");
  EXPECT_THAT(Get({"a"}, kSize), AllAre(Status::kMiss));
  EXPECT_EQ(Lookup({"a"}), 0);

  Heal();
  ASSERT_TRUE(Eventually([&] { return faults().held == 0 && Hits({"a"}, kSize) == 1; }));
  EXPECT_EQ(buffer, std::string(kSize, 'x'));
  EXPECT_EQ(TierAt(0).pinned_bytes, 0);
}

TEST_F(SharedTier, ClosingLeavesStuckThreadsBehind) {
  Open({MemoryTier(8 * kMiB), Shared()});
  faults().hold_writes = true;
  EXPECT_THAT(Put(Chain("a", 4), kSize), AllAre(Status::kOk));
  ASSERT_TRUE(Eventually([&] { return faults().held > 0; }));
  session_ = nullptr;
  EXPECT_GT(faults().held, 0);
  Heal();
  EXPECT_TRUE(Eventually([&] { return store_faults_.use_count() == 1; }));
}

TEST_F(SharedTier, ErrorsKeepItOutForOpenSAndThenItComesBack) {
  const Names keys = Chain("a", 20);
  StartWith(keys);
  faults().fail = true;
  EXPECT_THAT(Get(keys, kSize), AllAre(Status::kIoError));
  EXPECT_THAT(TierAt(0).reason, testing::HasSubstr("on fire"));
  Heal();
  EXPECT_THAT(Get(keys, kSize), AllAre(Status::kMiss));
  EXPECT_THAT(Put({"b"}, kSize), AllAre(Status::kIoError));
  now_ = now_.load() + seconds(31);
  EXPECT_TRUE(Eventually([&] { return Hits(keys, kSize) == keys.size(); }));
}

TEST_F(SharedTier, OneThatIsStuckHoldsNoPutUpAndCatchesUpLater) {
  Open({MemoryTier(2 * kMiB), Disk(), Shared()});
  faults().hold_writes = true;
  for (size_t i = 0; i < 20; ++i)
    ASSERT_THAT(Put(Chain("a", 2, 2 * i), kSize), AllAre(Status::kOk));
  ASSERT_TRUE(Eventually([&] { return TierAt(1).blocks == 40; }));
  EXPECT_EQ(TierAt(2).blocks, 0);
  Heal();
  ASSERT_TRUE(session_->Flush());
  Open({Shared()});
  EXPECT_EQ(Hits(Chain("a", 40), kSize), 40);
}

TEST_F(SharedTier, ARemovalWaitsForTheUploadThatWouldUndoIt) {
  Open({Disk(), Shared()});
  faults().hold_writes = true;
  Put({"a"}, kSize);
  ASSERT_TRUE(Eventually([&] { return faults().held > 0; }));
  auto removal = std::async(std::launch::async, [&] { return Remove({"a"}); });
  ASSERT_TRUE(Eventually([&] { return TierAt(0).blocks == 0; }));
  EXPECT_EQ(removal.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  Heal();
  EXPECT_THAT(removal.get(), AllAre(Status::kOk));
  EXPECT_THAT(Objects(), testing::IsEmpty());
}

TEST_F(SharedTier, ADownloadThatARemovalOvertakesIsNotPromoted) {
  Open({Shared()});
  Put({"a"}, 1000);
  Open({MemoryTier(8 * kMiB), Shared()});
  faults().hold_reads = true;
  auto read = std::async(std::launch::async, [&] { return Hits({"a"}, 1000); });
  ASSERT_TRUE(Eventually([&] { return faults().held == 1; }));
  auto removal = std::async(std::launch::async, [&] { return Remove({"a"}); });
  ASSERT_TRUE(Eventually([&] { return faults().held == 2; }));
  Heal();
  EXPECT_EQ(read.get(), 1);
  EXPECT_THAT(removal.get(), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(0).blocks + Present({"a"}), 0);
}

TEST_F(SharedTier, ReadersOfOneBlockShareOneDownload) {
  StartWith({"a"}, {MemoryTier(8 * kMiB)});
  faults().hold_reads = true;
  auto first = std::async(std::launch::async, [&] { return Hits({"a"}, kSize); });
  ASSERT_TRUE(Eventually([&] { return faults().held == 1; }));
  auto second = std::async(std::launch::async, [&] { return Hits({"a"}, kSize); });
  ASSERT_TRUE(Eventually([&] { return session_->GetStats().shared_reads == 1; }));
  Heal();
  EXPECT_EQ(first.get() + second.get(), 2);
  EXPECT_EQ(TierAt(1).hits, 1);
}

TEST_F(SharedTier, ALookupDoesNotWaitBehindDownloads) {
  StartWith(Chain("a", 8));
  faults().hold_reads = true;
  auto read = std::async(std::launch::async, [&] { return Hits(Chain("a", 8), kSize); });
  ASSERT_TRUE(Eventually([&] { return faults().held == 4; }));
  auto lookup = std::async(std::launch::async, [&] { return Lookup({"b"}); });
  EXPECT_TRUE(Eventually([&] { return faults().held == 5; }));
  Heal();
  EXPECT_EQ(read.get() + lookup.get(), 8);
}

TEST_F(SharedTier, ItEvictsRatherThanFillItsVolume) {
  faults().volume_bytes = 4 * kMiB;
  TierConfig tier = Shared();
  tier.min_free_bytes = kMiB;
  Open({tier});
  for (size_t i = 0; i < 30; ++i) {
    ASSERT_THAT(Put(Chain("a", 1, i), kSize), AllAre(Status::kOk));
    ASSERT_LE(TierAt(0).used_bytes, 3 * kMiB);
  }
  EXPECT_EQ(Hits(Chain("a", 8, 22), kSize), 8);
  EXPECT_THAT(Put({"huge"}, 3 * kMiB + 1), AllAre(Status::kRejected));
  EXPECT_EQ(Hits(Chain("a", 8, 22), kSize), 8);
}

TEST_F(SharedTier, AHeaderThatLiesUnderAValidChecksumGivesNoWrongByte) {
  StartWith({"a"});
  const std::filesystem::path file = Objects().at(0);
  const std::string good = ReadAll(file);
  const uint32_t header_bytes = ClaimedHeaderBytes(std::as_bytes(std::span(good)));
  size_t refused = 0;
  for (uint32_t at = 0; at < header_bytes - sizeof(uint64_t); ++at) {
    for (const int change : {0x01, 0xFF}) {
      std::string bad = good;
      bad[at] = static_cast<char>(bad[at] ^ change);
      SealWithCrc(std::as_writable_bytes(std::span(bad)).first(header_bytes));
      WriteAll(file, bad);
      refused += 1 - Hits({"a"}, kSize);
    }
  }
  // Nothing can contradict the write id, the parent, or a codec that no chunk uses.
  EXPECT_EQ(refused, 2 * (header_bytes - sizeof(uint64_t) - 8 - 16) - 1);
}

}  // namespace
}  // namespace kvtier::shared_tier_test
