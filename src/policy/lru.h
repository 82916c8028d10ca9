#pragma once

#include "base/mapping.h"
#include "policy/eviction_policy.h"

namespace kvtier {

/// Evicts the least recently used block. If it follows chains, that is among the blocks that no
/// stored block continues: a prefix is useful only from its head, so a chain goes tail first,
/// however its parts were stored or used.
///
/// All blocks start in one list, by last use. One that reaches the cold end while it has children
/// is parked outside the list. It is older than everything in the list, so when its last child goes
/// it returns to the cold end. Each step is constant, amortised over uses.
class Lru final : public EvictionPolicy {
 public:
  explicit Lru(bool follows_chains) : follows_chains_(follows_chains) { nodes_.Ensure(1); }

  void Insert(Slot slot, Slot parent, const Newcomer& block) override;
  void SetParent(Slot slot, Slot parent) override;
  void Use(std::span<const Slot> slots) override;
  Slot Victim(Slot growing, const Pinned& pinned) override;
  void Erase(Slot slot) override;

  [[nodiscard]] bool follows_chains() const override { return follows_chains_; }
  [[nodiscard]] Slot Parent(Slot slot) const override {
    return Has(slot) ? nodes_[slot].parent : kNoSlot;
  }
  [[nodiscard]] bool HasChildren(Slot slot) const override { return FirstChild(slot) != kNoSlot; }
  [[nodiscard]] uint64_t MemoryBytes() const override { return nodes_.bytes(); }

  [[nodiscard]] bool Has(Slot slot) const {
    return slot < nodes_.size() && nodes_[slot].previous_sibling != kNoSlot;
  }
  [[nodiscard]] Slot FirstChild(Slot slot) const {
    return Has(slot) ? nodes_[slot].first_child : kNoSlot;
  }
  /// The block whose last use came just before this one's, which must have been inserted.
  [[nodiscard]] Slot UsedBefore(Slot slot) const { return nodes_[slot].older; }

 private:
  /// The node that joins the list's two ends.
  static constexpr Slot kEnds = kNoSlot;

  struct Node {
    Slot older;  // A parked node points at itself.
    Slot newer;
    Slot parent;
    Slot first_child;
    Slot previous_sibling;  // Siblings form a ring, so this is kNoSlot only in an unused node.
    Slot next_sibling;
  };

  [[nodiscard]] bool IsParked(Slot slot) const { return nodes_[slot].older == slot; }
  [[nodiscard]] Slot Oldest() const { return nodes_[kEnds].newer; }

  void Attach(Slot slot, Slot parent);
  void Detach(Slot slot);
  void Link(Slot slot, Slot older, Slot newer);
  void Unlink(Slot slot);
  /// Moves a run of the list, or one parked node.
  void MakeNewest(Slot first, Slot last);

  const bool follows_chains_;
  MappedArray<Node> nodes_;
};

}  // namespace kvtier
