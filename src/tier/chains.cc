#include "tier/chains.h"

namespace kvtier {

void Chains::Join(Slot slot, Digest parent, Tenant tenant) {
  policy_.Insert(slot, parent ? SlotFor(parent, tenant) : kNoSlot, tenant);
  table_[slot].linked = 1;
  last_joined_ = slot;
  if (waiting_.empty()) return;
  const auto ghost = waiting_.extract(table_[slot].digest);
  if (!ghost) return;
  // A caller may name any parents it likes, and a ring would never be evicted.
  Slot root = slot;
  while (policy_.Parent(root) != kNoSlot) root = policy_.Parent(root);
  if (root != ghost.mapped()) policy_.SetParent(ghost.mapped(), slot);
}

Slot Chains::SlotFor(Digest parent, Tenant tenant) {
  const Entry& last = table_[last_joined_];
  Slot slot = last.listed != 0 && last.digest == parent ? last_joined_ : table_.Find(parent);
  if (table_[slot].linked != 0) return slot;
  if (const auto ghost = waiting_.find(parent); ghost != waiting_.end()) return ghost->second;
  slot = table_.Create();
  table_[slot].digest = parent;
  if (!Haunt(slot)) {
    table_.Destroy(slot);
    return kNoSlot;
  }
  policy_.Insert(slot, kNoSlot, tenant);
  return slot;
}

bool Chains::Haunt(Slot slot) {
  const uint64_t limit = 4096 + table_.listed() / 32;
  if (ghosts_ >= limit || !waiting_.try_emplace(table_[slot].digest, slot).second) return false;
  table_[slot].ghost = 1;
  ++ghosts_;
  return true;
}

void Chains::Leave(Slot slot) {
  const Slot parent = policy_.Parent(slot);
  if (policy_.HasChildren(slot) && Haunt(slot)) {
    policy_.SetParent(slot, kNoSlot);
  } else {
    policy_.Erase(slot);
  }
  Prune(parent);
}

void Chains::Prune(Slot slot) {
  while (table_[slot].ghost != 0 && !policy_.HasChildren(slot)) {
    Entry& entry = table_[slot];
    const auto waiting = waiting_.find(entry.digest);
    if (waiting != waiting_.end() && waiting->second == slot) waiting_.erase(waiting);
    entry.ghost = 0;
    --ghosts_;
    const Slot parent = policy_.Parent(slot);
    policy_.Erase(slot);
    if (entry.pins == 0) table_.Destroy(slot);  // Otherwise its last reader will.
    slot = parent;
  }
}

}  // namespace kvtier
