#include "tier/block_table.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace kvtier {
namespace {

TEST(BlockTable, FindsExactlyWhatIsListedThroughGrowthDeletionAndEqualTags) {
  std::mt19937_64 random(1);
  std::vector<Digest> digests(6000);
  // Pairs share a tag, and some runs wrap around the end of the buckets.
  for (size_t i = 0; i < digests.size(); ++i) {
    const uint64_t tag = i < 40 ? UINT32_MAX - i : random();
    digests[i] = {i + 1, i % 2 == 1 ? digests[i - 1].high : tag};
  }
  BlockTable table;
  std::vector<Slot> expected(digests.size(), kNoSlot);
  for (int step = 1; step <= 60000; ++step) {
    const size_t i = random() % digests.size();
    ASSERT_EQ(table.Find(digests[i]), expected[i]);
    if (expected[i] == kNoSlot) {
      expected[i] = table.Create();
      table[expected[i]].digest = digests[i];
      table.List(expected[i]);
    } else {
      table.Unlist(expected[i]);
      table.Destroy(std::exchange(expected[i], kNoSlot));
    }
    if (step % 1000 != 0) continue;
    std::vector<Slot> found(digests.size());
    table.FindAll(digests, found);
    ASSERT_EQ(found, expected);
  }
  EXPECT_LT(table.slot_limit(), digests.size());
}

}  // namespace
}  // namespace kvtier
