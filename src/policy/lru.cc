#include "policy/lru.h"

namespace kvtier {

void Lru::Insert(Slot slot, Slot parent, const Newcomer& /*block*/) {
  nodes_.Ensure(size_t{slot} + 1);
  Attach(slot, parent);
  Link(slot, nodes_[kEnds].older, kEnds);
}

void Lru::SetParent(Slot slot, Slot parent) {
  if (!Has(slot)) return;
  Detach(slot);
  Attach(slot, parent);
}

void Lru::Use(std::span<const Slot> slots) {
  for (const Slot slot : slots) __builtin_prefetch(&nodes_[slot], 1);
  // A chain that was used together lies together in the list, and moves as one run.
  for (size_t first = 0, last = 0; first < slots.size(); first = ++last) {
    if (!Has(slots[first])) continue;
    while (last + 1 < slots.size() && slots[last + 1] != kEnds && !IsParked(slots[last]) &&
           nodes_[slots[last]].newer == slots[last + 1]) {
      ++last;
    }
    MakeNewest(slots[first], slots[last]);
  }
}

void Lru::Erase(Slot slot) {
  if (!Has(slot)) return;
  while (HasChildren(slot)) SetParent(FirstChild(slot), kNoSlot);
  Detach(slot);
  Unlink(slot);
  nodes_[slot].previous_sibling = kNoSlot;
}

Slot Lru::Victim(Slot growing, const Pinned& pinned) {
  Slot first_skipped = kEnds;
  for (Slot slot = Oldest(); slot != kEnds && slot != first_skipped; slot = Oldest()) {
    if (follows_chains_ && nodes_[slot].first_child != kNoSlot) {
      Unlink(slot);
    } else if (slot == growing || pinned(slot)) {
      if (first_skipped == kEnds) first_skipped = slot;
      MakeNewest(slot, slot);
    } else {
      return slot;
    }
  }
  // Only held tails are left. Breaking one's chain is better than refusing every write.
  for (Slot tail = Oldest(); follows_chains_ && tail != kEnds; tail = nodes_[tail].newer) {
    for (Slot slot = tail; slot != kNoSlot && slot != growing; slot = Parent(slot)) {
      if (!pinned(slot)) return slot;
    }
  }
  return kNoSlot;
}

void Lru::Attach(Slot slot, Slot parent) {
  Node& node = nodes_[slot];
  node.parent = Has(parent) ? parent : kNoSlot;
  node.previous_sibling = node.next_sibling = slot;
  if (node.parent == kNoSlot) return;
  Slot& first = nodes_[parent].first_child;
  if (first == kNoSlot) {
    first = slot;
    return;
  }
  node.next_sibling = first;
  node.previous_sibling = std::exchange(nodes_[first].previous_sibling, slot);
  nodes_[node.previous_sibling].next_sibling = slot;
}

void Lru::Detach(Slot slot) {
  const Node& node = nodes_[slot];
  if (node.parent == kNoSlot) return;
  nodes_[node.previous_sibling].next_sibling = node.next_sibling;
  nodes_[node.next_sibling].previous_sibling = node.previous_sibling;
  Slot& first = nodes_[node.parent].first_child;
  if (first == slot) first = node.next_sibling == slot ? kNoSlot : node.next_sibling;
  if (first == kNoSlot && IsParked(node.parent)) Link(node.parent, kEnds, Oldest());
}

void Lru::Link(Slot slot, Slot older, Slot newer) {
  nodes_[slot].older = older;
  nodes_[slot].newer = newer;
  nodes_[older].newer = slot;
  nodes_[newer].older = slot;
}

void Lru::Unlink(Slot slot) {
  Node& node = nodes_[slot];
  nodes_[node.older].newer = node.newer;
  nodes_[node.newer].older = node.older;
  node.older = node.newer = slot;
}

void Lru::MakeNewest(Slot first, Slot last) {
  nodes_[nodes_[first].older].newer = nodes_[last].newer;
  nodes_[nodes_[last].newer].older = nodes_[first].older;
  nodes_[first].older = nodes_[kEnds].older;
  nodes_[nodes_[kEnds].older].newer = first;
  nodes_[last].newer = kEnds;
  nodes_[kEnds].older = last;
}

}  // namespace kvtier
