#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/mapping.h"
#include "policy/eviction_policy.h"

namespace kvtier {

/// One policy for each part of a tier, so that a victim can be asked of any one part. The methods
/// are EvictionPolicy's. Each policy sees dense slots of its own, so memory does not grow with the
/// number of parts.
class PartitionedPolicy {
 public:
  PartitionedPolicy(const PolicyFactory& make, size_t parts);

  void Insert(Slot slot, Slot parent, uint8_t part, const Newcomer& block);
  void SetParent(Slot slot, Slot parent);
  void Use(std::span<const Slot> slots);
  void Erase(Slot slot);
  void NoteEviction(Slot slot, uint64_t id) {
    const Place place = PlaceOf(slot);
    parts_[place.part].policy->NoteEviction(place.slot, id);
  }
  void Hollow(Slot slot) {
    const Place place = PlaceOf(slot);
    parts_[place.part].policy->Hollow(place.slot);
  }
  void SetLost(Slot stand_in, bool lost) {
    const Place place = PlaceOf(stand_in);
    parts_[place.part].policy->SetLost(place.slot, lost);
  }
  void Anticipate(uint8_t part, uint64_t id) const { parts_[part].policy->Anticipate(id); }
  Slot Victim(uint8_t part, Slot growing, const std::function<bool(Slot)>& pinned);

  [[nodiscard]] Slot Parent(Slot slot) const {
    const Place place = PlaceOf(slot);
    return Outer(place.part, parts_[place.part].policy->Parent(place.slot));
  }
  [[nodiscard]] bool HasChildren(Slot slot) const {
    const Place place = PlaceOf(slot);
    return parts_[place.part].policy->HasChildren(place.slot);
  }
  /// Whether it has children that should go before it.
  [[nodiscard]] bool HoldsChildren(Slot slot) const {
    return HasChildren(slot) && parts_.front().policy->follows_chains();
  }
  [[nodiscard]] bool Evicted(uint8_t part, uint64_t id) const {
    return parts_[part].policy->Evicted(id);
  }
  [[nodiscard]] uint64_t MemoryBytes() const;

 private:
  struct Part {
    std::unique_ptr<EvictionPolicy> policy;
    std::vector<Slot> outer{kNoSlot};  // By inner slot.
    std::vector<Slot> unused;
  };
  struct Place {
    Slot slot;
    uint8_t part;
  };

  [[nodiscard]] Place PlaceOf(Slot slot) const {
    if (whole_) return {slot, 0};
    return slot < places_.size() ? places_[slot] : Place{};
  }
  [[nodiscard]] Slot Inner(uint8_t part, Slot slot) const {
    const Place place = PlaceOf(slot);
    return place.part == part ? place.slot : kNoSlot;
  }
  [[nodiscard]] Slot Outer(uint8_t part, Slot inner) const {
    return whole_ ? inner : parts_[part].outer[inner];
  }

  const bool whole_;  // With one part, slots need no translation.
  std::vector<Part> parts_;
  MappedArray<Place> places_;
  std::vector<Slot> used_;
};

}  // namespace kvtier
