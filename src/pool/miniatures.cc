#include "pool/miniatures.h"

namespace kvtier {

Miniatures::Miniatures(Eviction policy, uint64_t bytes) : bytes_(bytes) {
  for (Cache& cache : caches_) cache.policy = MakePolicy(policy);
}

Slot Miniatures::Find(Digest digest) const {
  const auto at = slots_.find(digest);
  return at == slots_.end() ? kNoSlot : at->second;
}

Miniatures::Hits Miniatures::Lookup(std::span<const Block> chain, size_t stored, bool has_peers) {
  Hits hits{};
  std::vector<Slot> slots;
  slots.reserve(chain.size());
  for (const Block& block : chain) slots.push_back(Find(block.digest));
  for (size_t cache = 0; cache < caches_.size(); ++cache) {
    // One that even the largest has never seen came from an earlier run, or from another host.
    const auto found = [&](size_t i) {
      return Holds(cache, slots[i]) ||
             ((has_peers || slots[i] == kNoSlot) && i < stored && cache >= kPresent);
    };
    size_t run = 0;
    while (run < chain.size() && found(run)) ++run;
    hits[cache] = run;
    caches_[cache].policy->Use(std::span(slots).first(run));
  }
  Slot parent = kNoSlot;
  for (const Block& block : chain.first(stored)) parent = Admit(block, Find(block.digest), parent);
  return hits;
}

void Miniatures::Put(const Block& block) { Admit(block, Find(block.digest), Find(block.parent)); }

Slot Miniatures::Admit(const Block& block, Slot slot, Slot parent) {
  const uint64_t size = slot == kNoSlot ? block.size : entries_[slot].block.size;
  for (size_t cache = 0; cache < caches_.size(); ++cache) {
    if (Holds(cache, slot)) continue;
    const Slot held_parent = Holds(cache, parent) ? parent : kNoSlot;
    if (!MakeRoom(cache, size, held_parent)) continue;
    if (slot == kNoSlot) {
      if (free_.empty()) {
        free_.push_back(static_cast<Slot>(entries_.size()));
        entries_.emplace_back();
      }
      slots_.emplace(block.digest, free_.back());
      entries_[slot = free_.back()] = {block};
      free_.pop_back();
    }
    entries_[slot].holders |= 1U << cache;
    caches_[cache].used_bytes += size;
    caches_[cache].policy->Insert(slot, held_parent, {.id = block.digest.low, .size = size});
  }
  return slot;
}

bool Miniatures::MakeRoom(size_t cache, uint64_t size, Slot growing) {
  const uint64_t capacity = bytes_ * kPercents[cache] / 100;
  if (size > capacity) return false;
  EvictionPolicy& policy = *caches_[cache].policy;
  while (caches_[cache].used_bytes + size > capacity) {
    const Slot victim = policy.Victim(growing, [](Slot) { return false; });
    if (victim == kNoSlot) return false;
    policy.NoteEviction(victim, entries_[victim].block.digest.low);
    Drop(cache, victim);
  }
  return true;
}

void Miniatures::Drop(size_t cache, Slot slot) {
  Entry& entry = entries_[slot];
  caches_[cache].policy->Erase(slot);
  caches_[cache].used_bytes -= entry.block.size;
  entry.holders &= ~(1U << cache);
  if (entry.holders != 0) return;
  slots_.erase(entry.block.digest);
  free_.push_back(slot);
}

void Miniatures::DropEverywhere(Slot slot) {
  for (size_t cache = 0; cache < caches_.size(); ++cache) {
    if (Holds(cache, slot)) Drop(cache, slot);
  }
}

void Miniatures::Remove(Digest digest) { DropEverywhere(Find(digest)); }

void Miniatures::RemoveIf(const std::function<bool(const Block&)>& match) {
  for (Slot slot = 1; slot < entries_.size(); ++slot) {
    if (match(entries_[slot].block)) DropEverywhere(slot);
  }
}

}  // namespace kvtier
