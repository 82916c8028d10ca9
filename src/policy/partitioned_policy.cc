#include "policy/partitioned_policy.h"

namespace kvtier {

PartitionedPolicy::PartitionedPolicy(const PolicyFactory& make, size_t parts)
    : whole_(parts == 1), parts_(parts) {
  for (Part& part : parts_) part.policy = make();
}

void PartitionedPolicy::Insert(Slot slot, Slot parent, uint8_t part, const Newcomer& block) {
  Part& into = parts_[part];
  if (!whole_) {
    places_.Ensure(size_t{slot} + 1);
    if (into.unused.empty()) {
      into.unused.push_back(static_cast<Slot>(into.outer.size()));
      into.outer.push_back(kNoSlot);
    }
    places_[slot] = {into.unused.back(), part};
    into.outer[into.unused.back()] = slot;
    into.unused.pop_back();
  }
  into.policy->Insert(Inner(part, slot), Inner(part, parent), block);
}

void PartitionedPolicy::SetParent(Slot slot, Slot parent) {
  const Place place = PlaceOf(slot);
  parts_[place.part].policy->SetParent(place.slot, Inner(place.part, parent));
}

void PartitionedPolicy::Use(std::span<const Slot> slots) {
  if (whole_) return parts_.front().policy->Use(slots);
  for (size_t i = 0; i < slots.size();) {
    const uint8_t part = PlaceOf(slots[i]).part;
    used_.clear();
    for (; i < slots.size() && PlaceOf(slots[i]).part == part; ++i)
      used_.push_back(PlaceOf(slots[i]).slot);
    parts_[part].policy->Use(used_);
  }
}

void PartitionedPolicy::Erase(Slot slot) {
  const Place place = PlaceOf(slot);
  parts_[place.part].policy->Erase(place.slot);
  if (whole_ || place.slot == kNoSlot) return;
  places_[slot] = {};
  parts_[place.part].unused.push_back(place.slot);
}

Slot PartitionedPolicy::Victim(uint8_t part, Slot growing,
                               const std::function<bool(Slot)>& pinned) {
  EvictionPolicy& policy = *parts_[part].policy;
  if (whole_) return policy.Victim(growing, pinned);
  return Outer(part, policy.Victim(Inner(part, growing),
                                   [&](Slot inner) { return pinned(Outer(part, inner)); }));
}

uint64_t PartitionedPolicy::MemoryBytes() const {
  uint64_t bytes = places_.bytes();
  for (const Part& part : parts_) {
    bytes += part.policy->MemoryBytes() + (part.outer.size() + part.unused.size()) * sizeof(Slot);
  }
  return bytes;
}

}  // namespace kvtier
