#include "tier/chains.h"

#include <vector>

namespace kvtier {
namespace {

/// For each batch of writes: the ghosts that are new, and a few of the others in turn.
constexpr size_t kMaxUrgentGhosts = 1024;
constexpr size_t kRoutineGhosts = 8;

}  // namespace

void Chains::Join(Slot slot, Digest parent, Tenant tenant, uint64_t size, bool found) {
  const Slot parent_slot = parent ? SlotFor(parent, tenant) : kNoSlot;
  policy_.Insert(slot, parent_slot, tenant, {table_[slot].digest.low, size, found});
  table_[slot].linked = 1;
  last_joined_ = slot;
  if (waiting_.empty()) return;
  const auto waiting = waiting_.extract(table_[slot].digest);
  if (!waiting) return;
  const Slot ghost = waiting.mapped()->slot;
  absents_.erase(waiting.mapped());
  policy_.SetLost(ghost, false);
  // A caller may name any parents it likes, and a ring would never be evicted.
  Slot root = slot;
  while (policy_.Parent(root) != kNoSlot) root = policy_.Parent(root);
  if (root != ghost) policy_.SetParent(ghost, slot);
}

Slot Chains::SlotFor(Digest parent, Tenant tenant) {
  const Entry& last = table_[last_joined_];
  Slot slot = last.listed != 0 && last.digest == parent ? last_joined_ : table_.Find(parent);
  if (table_[slot].linked != 0) return slot;
  if (const auto ghost = waiting_.find(parent); ghost != waiting_.end()) return ghost->second->slot;
  slot = table_.Create();
  table_[slot].digest = parent;
  if (!Haunt(slot, policy_.Evicted(tenant, parent.low))) {
    table_.Destroy(slot);
    return kNoSlot;
  }
  policy_.Insert(slot, kNoSlot, tenant, {});
  return slot;
}

bool Chains::Haunt(Slot slot, bool had) {
  const uint64_t limit = 4096 + table_.listed() / 32;
  if (ghosts_ >= limit || waiting_.contains(table_[slot].digest)) return false;
  waiting_.emplace(table_[slot].digest, absents_.insert(absents_.begin(), {slot, had}));
  table_[slot].ghost = 1;
  ++ghosts_;
  return true;
}

void Chains::Leave(Slot slot) {
  const Slot parent = policy_.Parent(slot);
  if (policy_.HoldsChildren(slot) && Haunt(slot, true)) {
    policy_.Hollow(slot);
  } else {
    policy_.Erase(slot);
  }
  Prune(parent);
}

void Chains::Suspect(std::span<const Digest> digests) {
  for (const Digest& digest : digests) {
    const auto waiting = waiting_.find(digest);
    if (waiting == waiting_.end()) continue;
    waiting->second->had = waiting->second->urgent = true;
    absents_.splice(absents_.begin(), absents_, waiting->second);
  }
}

void Chains::FindOrphans(std::unique_lock<std::mutex>& lock, const Finder& find) {
  std::vector<Digest> digests;
  for (size_t routine = 0;
       routine < kRoutineGhosts && digests.size() < std::min(absents_.size(), kMaxUrgentGhosts);) {
    if (!std::exchange(absents_.front().urgent, false)) ++routine;
    digests.push_back(table_[absents_.front().slot].digest);
    absents_.splice(absents_.end(), absents_, absents_.begin());
  }
  if (digests.empty()) return;
  std::vector<uint8_t> found(digests.size());
  lock.unlock();
  find(digests, found);
  lock.lock();
  for (size_t i = 0; i < digests.size(); ++i) {
    const auto waiting = waiting_.find(digests[i]);
    if (waiting == waiting_.end()) continue;
    Absent& absent = *waiting->second;
    absent.had |= found[i] != 0;
    policy_.SetLost(absent.slot, absent.had && found[i] == 0);
  }
}

void Chains::Prune(Slot slot) {
  while (table_[slot].ghost != 0 && !policy_.HasChildren(slot)) {
    Entry& entry = table_[slot];
    const auto waiting = waiting_.find(entry.digest);
    if (waiting != waiting_.end() && waiting->second->slot == slot) {
      absents_.erase(waiting->second);
      waiting_.erase(waiting);
    }
    entry.ghost = 0;
    --ghosts_;
    const Slot parent = policy_.Parent(slot);
    policy_.Erase(slot);
    if (entry.pins == 0) table_.Destroy(slot);  // Otherwise its last reader will.
    slot = parent;
  }
}

}  // namespace kvtier
