#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "policy/eviction_policy.h"

namespace kvtier {
namespace {

using testing::ElementsAre;

class PrefixAwareLru : public testing::Test {
 protected:
  void InsertChain(const std::vector<Slot>& slots, Slot parent = kNoSlot) {
    for (const Slot slot : slots) policy_->Insert(slot, std::exchange(parent, slot), {slot, 1});
  }
  Slot Victim(Slot growing = kNoSlot) {
    return policy_->Victim(growing, [&](Slot slot) { return pinned_.contains(slot); });
  }
  std::vector<Slot> EvictAll(Slot growing = kNoSlot) {
    std::vector<Slot> order;
    for (Slot slot = Victim(growing); slot != kNoSlot; slot = Victim(growing)) {
      policy_->Erase(order.emplace_back(slot));
    }
    return order;
  }

  std::unique_ptr<EvictionPolicy> policy_ = MakePolicy(Eviction::kPrefixAwareLru);
  std::set<Slot> pinned_;
};

TEST_F(PrefixAwareLru, TakesTheOlderChainFirstAndEachFromItsTail) {
  InsertChain({1, 2, 3});
  InsertChain({4, 5});
  EXPECT_THAT(EvictAll(), ElementsAre(3, 2, 1, 5, 4));
}

TEST_F(PrefixAwareLru, KeepsASharedPrefixUntilItsLastBranchGoes) {
  InsertChain({1, 2, 3});
  InsertChain({4});
  InsertChain({5}, 2);
  EXPECT_THAT(EvictAll(), ElementsAre(3, 4, 5, 2, 1));
}

TEST_F(PrefixAwareLru, KeepsAHeadThatIsUsedWithoutItsTail) {
  InsertChain({1, 2});
  InsertChain({3});
  policy_->Use(std::vector<Slot>{1});
  EXPECT_THAT(EvictAll(), ElementsAre(2, 3, 1));
}

TEST_F(PrefixAwareLru, NeverEatsTheChainThatIsGrowing) {
  InsertChain({1, 2, 3});
  InsertChain({4});
  EXPECT_THAT(EvictAll(3), ElementsAre(4));
}

TEST_F(PrefixAwareLru, BreaksAChainOnlyWhenItsPinnedTailIsAllThatIsLeft) {
  InsertChain({1, 2, 3});
  InsertChain({4});
  pinned_ = {3};
  EXPECT_THAT(EvictAll(), ElementsAre(4, 2, 1));
}

TEST_F(PrefixAwareLru, DoesNotTakeANewBlockForTheParentWhoseSlotItHas) {
  InsertChain({1, 2});
  policy_->Erase(1);
  InsertChain({1, 3});
  EXPECT_EQ(policy_->Parent(2), kNoSlot);
  EXPECT_THAT(EvictAll(), ElementsAre(2, 3, 1));
}

TEST_F(PrefixAwareLru, AlwaysNamesTheLeastRecentlyUsedLeaf) {
  struct Block {
    Slot parent;
    int used;
  };
  std::map<Slot, Block> model;
  const auto erase = [&](Slot slot) {
    policy_->Erase(slot);
    model.erase(slot);
    for (auto& [other, block] : model) block.parent = block.parent == slot ? kNoSlot : block.parent;
  };
  std::mt19937 random(1);
  for (int time = 0; time < 50000; ++time) {
    const Slot slot = 1 + random() % 40;
    const Slot parent = 1 + random() % 40;
    if (!model.contains(slot)) {
      policy_->Insert(slot, parent, {slot, 1});
      model[slot] = {model.contains(parent) && parent != slot ? parent : kNoSlot, time};
    } else if (random() % 3 > 0) {
      const std::vector<Slot> used = {slot, slot + 1, parent, parent};
      policy_->Use(used);
      for (const Slot each : used) {
        if (model.contains(each)) model[each].used = ++time;
      }
    } else {
      std::map<int, Slot> leaves;
      for (const auto& [each, block] : model) leaves[block.used] = each;
      for (const auto& [each, block] : model) {
        if (block.parent != kNoSlot) leaves.erase(model[block.parent].used);
      }
      ASSERT_EQ(Victim(), leaves.begin()->second) << time;
      erase(leaves.begin()->second);
    }
  }
}

}  // namespace
}  // namespace kvtier
