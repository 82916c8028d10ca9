// How full a tier gets and what it evicts, in memory and on disk alike.

#include <random>

#include "support/rig.h"

namespace kvtier::capacity_test {
namespace {

constexpr size_t kBlock = 33000;  // Not a multiple of any unit, so padding must not count.
constexpr Lineage kUnrelated{.chain = false};

class Capacity : public Rig, public testing::WithParamInterface<TierType> {
 protected:
  [[nodiscard]] bool on_disk() const { return GetParam() != TierType::kMemory; }
  [[nodiscard]] TierConfig Sized(uint64_t bytes) const {
    return on_disk() ? Disk(bytes) : MemoryTier(bytes);
  }
};

INSTANTIATE_TEST_SUITE_P(, Capacity, testing::Values(TierType::kMemory, TierType::kNvme),
                         [](const auto& test) { return std::string(TierTypeName(test.param)); });

TEST_P(Capacity, FillsCompletelyAndThenEvictsOnlyWhatItNeeds) {
  Open({Sized(100 * kBlock)});
  for (const std::string& key : Chain("a", 100))
    ASSERT_THAT(Put({key}, kBlock), AllAre(Status::kOk));
  EXPECT_EQ(TierAt(0).evictions, 0);
  ASSERT_THAT(Put(Chain("b", 3), kBlock), AllAre(Status::kOk));
  EXPECT_EQ(Present(Chain("a", 3)), 0);
  EXPECT_EQ(Hits(Chain("a", 97, 3), kBlock), 97);
  EXPECT_EQ(TierAt(0).used_bytes, 100 * kBlock);
}

TEST_P(Capacity, EvictsAChainFromItsTailThoughItCameInSeveralCalls) {
  Open({Sized(100 * kBlock)});
  Put(Chain("a", 50), kBlock);
  Put(Chain("a", 50, 50), kBlock, {"a49"});
  if (on_disk()) Reopen();
  ASSERT_THAT(Put(Chain("b", 30), kBlock), AllAre(Status::kOk));
  EXPECT_EQ(Lookup(Chain("a", 100)), 70);
}

TEST_P(Capacity, EvictsAChainFromItsTailThoughItsPartsCameOutOfOrder) {
  Open({Sized(100 * kBlock)});
  Put(Chain("a", 30, 70), kBlock, {"a69"});
  Put(Chain("a", 30), kBlock);
  Put(Chain("a", 40, 30), kBlock, {"a29"});
  if (on_disk()) Reopen();
  Lookup(Chain("a", 100));
  Put(Chain("b", 50), kBlock);
  EXPECT_EQ(Lookup(Chain("a", 100)), 50);
}

TEST_P(Capacity, MendsAChainWhoseLostBlockIsStoredAgain) {
  Open({Sized(100 * kBlock)});
  Put(Chain("a", 100), kBlock);
  for (int round = 0; round < 3; ++round) {
    Remove({"a3", "a4"});
    Put({"a3", "a4"}, kBlock, {"a2"});
  }
  Lookup(Chain("a", 100));
  Put(Chain("b", 10), kBlock);
  EXPECT_EQ(Lookup(Chain("a", 100)), 90);
}

TEST_P(Capacity, EvictsBlocksThatNameEachOtherOrNothingStoredAsParents) {
  Open({Sized(10 * kBlock)});
  Put({"a"}, kBlock, {"b"});
  Put({"b"}, kBlock, {"a"});
  Put({"c"}, kBlock, {"c"});
  for (const std::string& key : Chain("k", 500)) Put({key}, kBlock, {key + "'s parent"});
  EXPECT_EQ(Present(Chain("k", 10, 490)), 10);
  EXPECT_LT(TierAt(0).index_bytes, 16 * kKiB);
}

TEST_P(Capacity, KeepsTheHeadOfAChainThatIsLongerThanTheTier) {
  Open({Sized(100 * kBlock)});
  const Statuses statuses = Put(Chain("a", 120), kBlock);
  EXPECT_EQ(std::ranges::find(statuses, Status::kRejected) - statuses.begin(), 100);
  EXPECT_THAT(Put(Chain("a", 50, 120), kBlock, {"a119"}), AllAre(Status::kRejected));
  EXPECT_THAT(Put(Chain("a", 50, 170), kBlock, {"a169"}), AllAre(Status::kRejected));
  EXPECT_EQ(Hits(Chain("a", 100), kBlock), 100);
}

TEST_P(Capacity, TakesABatchOfUnrelatedBlocksThatIsLargerThanTheTier) {
  Open({Sized(10 * kBlock)});
  EXPECT_THAT(Put(Chain("a", 35), kBlock, kUnrelated), AllAre(Status::kOk));
  EXPECT_EQ(Hits(Chain("a", 10, 25), kBlock), 10);
}

TEST_P(Capacity, CountsALookupAsUseButNotAPeek) {
  Open({Sized(3 * kBlock)});
  Put({"a", "b", "c"}, kBlock, kUnrelated);
  Lookup({"a"});
  Present({"b"});
  Put({"d"}, kBlock);
  EXPECT_EQ(Present({"a", "c", "d"}), 3);
}

TEST_P(Capacity, RefusesABlockLargerThanItselfWithoutEvicting) {
  Open({Sized(10 * kBlock)});
  Put(Chain("a", 10), kBlock);
  EXPECT_THAT(Put({"huge"}, 10 * kBlock + 1), AllAre(Status::kRejected));
  EXPECT_EQ(Present(Chain("a", 10)), 10);
}

TEST_P(Capacity, DrainsFromTheHighWatermarkToTheLow) {
  TierConfig tier = Sized(100 * kBlock);
  tier.high_watermark = 0.9;
  tier.low_watermark = 0.5;
  Open({tier});
  Put(Chain("a", 90), kBlock, kUnrelated);
  EXPECT_EQ(TierAt(0).blocks, 90);
  Put({"b"}, kBlock);
  EXPECT_EQ(TierAt(0).blocks, 50);
  Put(Chain("c", 40), kBlock, kUnrelated);
  EXPECT_EQ(TierAt(0).blocks, 90);
}

TEST_P(Capacity, SpreadsALargeBlockOverScatteredHolesInsteadOfEvictingMore) {
  constexpr size_t kSmall = 20 * kKiB;
  Open({Sized(400 * kSmall)});
  Put(Chain("a", 400), kSmall, kUnrelated);
  Names kept;
  for (int i = 0; i < 400; i += 2) kept.push_back(Chain("a", 1, i).front());
  Lookup(kept);
  ASSERT_THAT(Put({"large"}, 200 * kSmall - 5), AllAre(Status::kOk));
  if (on_disk()) Reopen();
  EXPECT_EQ(Hits(kept, kSmall), 200);
  EXPECT_EQ(Hits({"large"}, 200 * kSmall - 5), 1);
  EXPECT_LT(TierAt(0).footprint_bytes, 400 * kSmall * 21 / 20);
}

TEST_P(Capacity, StaysFullAndRightUnderMixedSizes) {
  constexpr uint64_t kCapacity = 16 * kMiB;
  Open({Sized(kCapacity)});
  std::mt19937 random(1);
  std::vector<size_t> sizes;
  for (size_t i = 0; i < 1200; ++i) {
    sizes.push_back(1 + random() % (random() % 8 == 0 ? 600000 : 40000));
    ASSERT_THAT(Put(Chain("k", 1, i), sizes.back()), AllAre(Status::kOk));
    const size_t other = random() % sizes.size();
    Get(Chain("k", 1, other), sizes[other]);
  }
  if (on_disk()) Reopen();
  uint64_t readable = 0;
  for (size_t i = 0; i < sizes.size(); ++i) readable += sizes[i] * Hits(Chain("k", 1, i), sizes[i]);
  EXPECT_EQ(readable, TierAt(0).used_bytes);
  EXPECT_GT(readable, kCapacity - 600000);
  EXPECT_EQ(TierAt(0).pinned_bytes, 0);
}

TEST_P(Capacity, BoundsWhatAFloodOfTinyBlocksTakes) {
  Open({Sized(kMiB)});
  EXPECT_THAT(Put(Chain("a", 30000), 1, kUnrelated), AllAre(Status::kOk));
  EXPECT_GT(TierAt(0).evictions, 0);
  EXPECT_LE(TierAt(0).footprint_bytes, on_disk() ? 65 * kMiB : 19 * kMiB);
  EXPECT_EQ(Hits(Chain("a", 14000, 16000), 1), 14000);
}

TEST_P(Capacity, FreesEverythingWhenCleared) {
  Open({Sized(100 * kBlock)});
  Put(Chain("a", 100), kBlock);
  ASSERT_TRUE(Clear());
  EXPECT_EQ(Present(Chain("a", 100)), 0);
  EXPECT_EQ(TierAt(0).footprint_bytes, 0);
  EXPECT_THAT(Put(Chain("a", 100), kBlock, {}, 1), AllAre(Status::kOk));
  EXPECT_THAT(Get(Chain("a", 100), kBlock, 1), AllAre(Status::kOk));
}

}  // namespace
}  // namespace kvtier::capacity_test
