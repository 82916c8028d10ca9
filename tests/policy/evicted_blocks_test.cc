#include "policy/evicted_blocks.h"

#include <gtest/gtest.h>

namespace kvtier::evicted_blocks_test {
namespace {

TEST(History, IsClearedWhenASmallTierGrowsButNotWalkedInALargeOne) {
  constexpr uint64_t kId = 0x123456789abcde00;
  EvictedBlocks evicted;
  size_t forgotten = 0;
  const auto grow_to = [&](uint64_t blocks) {
    evicted.Fit(blocks, [&](const EvictedBlocks::Record&) { ++forgotten; });
  };
  const auto remember = [&] { *evicted.PlaceOf(kId) = {EvictedBlocks::TagOf(kId), 0, 1}; };
  grow_to(100);
  remember();
  ASSERT_TRUE(evicted.Has(kId));
  grow_to(300'000);
  EXPECT_EQ(forgotten, 1);

  remember();
  const uint32_t sampling = evicted.sampling();
  for (const uint64_t blocks : {600'001, 1'300'003, 100'000'001}) {
    grow_to(blocks);
    EXPECT_EQ(forgotten, 1);
    EXPECT_EQ(evicted.sampling(), sampling) << "the records that stay are weighed by it";
    EXPECT_LE(evicted.MemoryBytes(), 4 * blocks);
  }
}

}  // namespace
}  // namespace kvtier::evicted_blocks_test
