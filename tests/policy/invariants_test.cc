#include <gtest/gtest.h>

#include <array>
#include <random>

#include "block/identity.h"
#include "policy/eviction_policy.h"

namespace kvtier::invariants_test {
namespace {

constexpr Slot kSlots = 300;

/// Makes random calls on a policy, and on a plain model of its forest.
class Invariants : public testing::TestWithParam<Eviction> {
 protected:
  struct Block {
    bool present = false;
    bool stand_in = false;
    bool pinned = false;
    Slot parent = kNoSlot;
    uint32_t children = 0;
    uint64_t id = 0;
  };

  Slot Any() { return 1 + random_() % (kSlots - 1); }

  void Reparent(Slot slot, Slot parent) {
    --model_[model_[slot].parent].children;
    model_[slot].parent = model_[parent].present ? parent : kNoSlot;
    ++model_[model_[slot].parent].children;
  }

  void Insert(Slot slot, Slot parent) {
    const bool stand_in = random_() % 50 == 0;
    const uint64_t id = Hash64("", random_() % 2000);
    policy_->Insert(slot, parent, {id, stand_in ? 0 : 1 + random_() % 9000, random_() % 50 == 0});
    Reparent(slot, parent);
    model_[slot] = {true, stand_in, false, model_[slot].parent, 0, id};
    if (stand_in) policy_->SetLost(slot, random_() % 2 == 0);
  }

  void Erase(Slot slot) {
    policy_->Erase(slot);
    for (Slot child = 1; model_[slot].children > 0; ++child) {
      if (model_[child].parent == slot) Reparent(child, kNoSlot);
    }
    Reparent(slot, kNoSlot);
    model_[slot] = {};
  }

  void UseChain(Slot tail) {
    std::vector<Slot> chain = {Any(), kSlots + 5};
    for (Slot slot = tail; slot != kNoSlot; slot = model_[slot].parent)
      chain.insert(chain.begin(), slot);
    policy_->Use(chain);
  }

  void Move(Slot slot, Slot parent) {
    for (Slot above = parent; above != kNoSlot; above = model_[above].parent) {
      if (above == slot) return;
    }
    policy_->SetParent(slot, parent);
    Reparent(slot, parent);
  }

  void Evict(Slot growing) {
    const auto held = [&](Slot slot) { return model_[slot].pinned || model_[slot].stand_in; };
    const auto may_go = [&](Slot slot) {
      return model_[slot].present && !held(slot) && slot != growing &&
             (model_[slot].children == 0 || !policy_->follows_chains());
    };
    const Slot victim = policy_->Victim(growing, held);
    if (!may_go(victim)) {
      for (Slot slot = 1; slot < kSlots; ++slot) ASSERT_FALSE(may_go(slot)) << victim;
      if (victim == kNoSlot) return;
      ASSERT_TRUE(model_[victim].present && !held(victim) && victim != growing);
    }
    policy_->NoteEviction(victim, model_[victim].id);
    Erase(victim);
  }

  std::unique_ptr<EvictionPolicy> policy_ = MakePolicy(GetParam());
  std::array<Block, kSlots> model_{};
  std::mt19937 random_{1};
};

INSTANTIATE_TEST_SUITE_P(Policies, Invariants,
                         testing::Values(Eviction::kAdaptive, Eviction::kPrefixAwareLru,
                                         Eviction::kLru));

TEST_P(Invariants, NamesAFreeLeafWheneverThereIsOneAndKeepsTheForest) {
  Slot last = kNoSlot;
  for (int step = 0; step < 100000 && !HasFatalFailure(); ++step) {
    const Slot slot = Any();
    const auto dice = random_() % 100;
    ASSERT_EQ(policy_->Parent(slot), model_[slot].parent);
    ASSERT_EQ(policy_->HasChildren(slot), model_[slot].children > 0);
    if (!model_[slot].present) {
      Insert(slot, dice < 70 ? last : dice < 85 ? Any() : kNoSlot);
      last = slot;
    } else if (dice < 35) {
      Evict(last);
    } else if (dice < 39) {
      Erase(slot);
    } else if (dice < 40) {
      policy_->Hollow(slot);
      policy_->SetLost(slot, true);
      model_[slot].stand_in = true;
      Reparent(slot, kNoSlot);
    } else if (dice < 42) {
      Move(slot, Any());
    } else if (dice < 50) {
      model_[slot].pinned = dice == 49;
    } else {
      UseChain(slot);
    }
  }
}

}  // namespace
}  // namespace kvtier::invariants_test
