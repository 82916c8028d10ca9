#include "support/rig.h"

namespace kvtier::eviction_test {
namespace {

constexpr size_t kBlock = 16 * kKiB;

class Evicting : public Rig {};

TEST_F(Evicting, TakesAChainsHeadFirstUnderPlainLru) {
  config_.eviction_policy = Eviction::kLru;
  Open({MemoryTier(10 * kBlock)});
  Put(Chain("a", 8), kBlock);
  Put(Chain("b", 4), kBlock);
  EXPECT_EQ(Lookup(Chain("a", 8)), 0);
  EXPECT_EQ(Present(Chain("a", 6, 2)), 6);
}

TEST_F(Evicting, MovesEverythingDownUnderPlainLru) {
  config_.eviction_policy = Eviction::kLru;
  TierConfig memory = MemoryTier(16 * kBlock);
  memory.placement.offload_trigger = OffloadTrigger::kOnEvict;
  Open({memory, Disk()});
  for (const char* chain : {"a", "b", "c"}) Put(Chain(chain, 10), kBlock);
  for (const char* chain : {"a", "b", "c"}) EXPECT_EQ(Hits(Chain(chain, 10), kBlock), 10);
}

TEST_F(Evicting, TakesAllDescendantsOfARemovedBlockFirst) {
  Open({MemoryTier(20 * kBlock)});
  Put(Chain("old", 10), kBlock);
  Put(Chain("a", 7), kBlock);
  Put(Chain("branch", 3), kBlock, {"a3"});
  Remove({"a1"});
  Put(Chain("new", 9), kBlock);
  EXPECT_EQ(Present(Chain("old", 10)), 10);
  EXPECT_EQ(Present(Chain("a", 7)), 1);
}

TEST_F(Evicting, SparesOrphansWhoseParentIsBack) {
  Open({MemoryTier(20 * kBlock)});
  Put(Chain("old", 10), kBlock);
  Put(Chain("a", 10), kBlock);
  Remove({"a0"});
  Put({"a0"}, kBlock);
  Put(Chain("new", 5), kBlock);
  EXPECT_EQ(Lookup(Chain("a", 10)), 10);
}

TEST_F(Evicting, SparesBlocksWhoseParentItHasNeverSeen) {
  Open({MemoryTier(20 * kBlock)});
  Put(Chain("old", 10), kBlock);
  Put(Chain("a", 10), kBlock, {"on another node"});
  Put(Chain("new", 5), kBlock);
  EXPECT_EQ(Present(Chain("a", 10)), 10);
}

TEST_F(Evicting, TakesBlocksFirstThatContinueAnEvictedOne) {
  Open({MemoryTier(100 * kBlock)});
  Put(Chain("filler", 90), kBlock);
  Put(Chain("a", 10), kBlock);
  Put(Chain("old", 90), kBlock);
  Put(Chain("b", 10), kBlock);
  ASSERT_EQ(Present(Chain("a", 10)), 0);
  Put(Chain("a", 5, 10), kBlock, {"a9"});
  Put(Chain("new", 5), kBlock);
  EXPECT_EQ(Present(Chain("a", 15)), 0);
  EXPECT_EQ(Present(Chain("old", 90)), 85);
}

TEST_F(Evicting, SparesBlocksUntilTheirParentHasLeftTheLowerTierToo) {
  Open({MemoryTier(20 * kBlock), Disk()});
  const auto put = [&](const Names& keys, const Lineage& lineage = {}) {
    Put(keys, kBlock, lineage);
    ASSERT_TRUE(session_->Flush());
  };
  const auto in_memory = [&](const Names& keys) {
    const uint64_t before = TierAt(0).hits;
    EXPECT_EQ(Hits(keys, kBlock), keys.size());
    return TierAt(0).hits - before;
  };
  put({"head"});
  put(Chain("old", 20));
  put(Chain("a", 5), {"head"});
  put(Chain("b", 5));
  EXPECT_EQ(in_memory(Chain("a", 5)), 5);
  Remove({"head"});
  put(Chain("c", 5));
  EXPECT_EQ(in_memory(Chain("old", 10)), 10);
}

}  // namespace
}  // namespace kvtier::eviction_test
