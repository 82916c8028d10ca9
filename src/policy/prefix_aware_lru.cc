#include "base/mapping.h"
#include "policy/eviction_policy.h"

namespace kvtier {
namespace {

// All blocks start in one list, by last use. One that reaches the cold end while it has children is
// parked outside the list. It is older than everything in the list, so when its last child goes it
// returns to the cold end. Each step is constant, amortised over uses.
class PrefixAwareLru final : public EvictionPolicy {
 public:
  PrefixAwareLru() { nodes_.Ensure(1); }

  void Insert(Slot slot, Slot parent) override {
    nodes_.Ensure(size_t{slot} + 1);
    nodes_[slot].children = 0;
    Attach(slot, parent);
    ++nodes_[slot].life;
    Link(slot, nodes_[kEnds].older, kEnds);
  }

  void SetParent(Slot slot, Slot parent) override {
    if (!Has(slot)) return;
    Detach(slot);
    Attach(slot, parent);
  }

  void Use(std::span<const Slot> slots) override {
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

  void Erase(Slot slot) override {
    if (!Has(slot)) return;
    Detach(slot);
    Unlink(slot);
    ++nodes_[slot].life;
  }

  Slot Victim(Slot growing, const std::function<bool(Slot)>& pinned) override {
    Slot first_skipped = kEnds;
    for (Slot slot = Oldest(); slot != kEnds && slot != first_skipped; slot = Oldest()) {
      if (nodes_[slot].children > 0) {
        Unlink(slot);
      } else if (slot == growing || pinned(slot)) {
        if (first_skipped == kEnds) first_skipped = slot;
        MakeNewest(slot, slot);
      } else {
        return slot;
      }
    }
    // Only held tails are left. Breaking one's chain is better than refusing every write.
    for (Slot tail = Oldest(); tail != kEnds; tail = nodes_[tail].newer) {
      for (Slot slot = tail; slot != kNoSlot && slot != growing; slot = Parent(slot)) {
        if (!pinned(slot)) return slot;
      }
    }
    return kNoSlot;
  }

  [[nodiscard]] Slot Parent(Slot slot) const override {
    if (!Has(slot)) return kNoSlot;
    const Node& node = nodes_[slot];
    return nodes_[node.parent].life == node.parent_life ? node.parent : kNoSlot;
  }

  [[nodiscard]] bool HasChildren(Slot slot) const override {
    return Has(slot) && nodes_[slot].children > 0;
  }

  [[nodiscard]] uint64_t MemoryBytes() const override { return nodes_.bytes(); }

 private:
  /// The node that joins the list's two ends.
  static constexpr Slot kEnds = kNoSlot;

  struct Node {
    Slot older;  // A parked node points at itself.
    Slot newer;
    Slot parent;
    uint32_t parent_life;  // Tells the parent from a later block in the same slot.
    uint32_t life;         // Rises at each insertion and erasure, so it is odd while in use.
    uint32_t children;
  };

  [[nodiscard]] bool Has(Slot slot) const {
    return slot < nodes_.size() && nodes_[slot].life % 2 == 1;
  }
  [[nodiscard]] bool IsParked(Slot slot) const { return nodes_[slot].older == slot; }
  [[nodiscard]] Slot Oldest() const { return nodes_[kEnds].newer; }

  void Attach(Slot slot, Slot parent) {
    nodes_[slot].parent = Has(parent) ? parent : kNoSlot;
    if (!Has(parent)) return;
    nodes_[slot].parent_life = nodes_[parent].life;
    ++nodes_[parent].children;
  }

  void Detach(Slot slot) {
    const Slot parent = Parent(slot);
    if (parent != kNoSlot && --nodes_[parent].children == 0 && IsParked(parent)) {
      Link(parent, kEnds, nodes_[kEnds].newer);
    }
  }

  void Link(Slot slot, Slot older, Slot newer) {
    nodes_[slot].older = older;
    nodes_[slot].newer = newer;
    nodes_[older].newer = slot;
    nodes_[newer].older = slot;
  }

  void Unlink(Slot slot) {
    Node& node = nodes_[slot];
    nodes_[node.older].newer = node.newer;
    nodes_[node.newer].older = node.older;
    node.older = node.newer = slot;
  }

  /// Moves a run of the list, or one parked node.
  void MakeNewest(Slot first, Slot last) {
    nodes_[nodes_[first].older].newer = nodes_[last].newer;
    nodes_[nodes_[last].newer].older = nodes_[first].older;
    nodes_[first].older = nodes_[kEnds].older;
    nodes_[nodes_[kEnds].older].newer = first;
    nodes_[last].newer = kEnds;
    nodes_[kEnds].older = last;
  }

  MappedArray<Node> nodes_;
};

}  // namespace

std::unique_ptr<EvictionPolicy> MakePrefixAwareLru() { return std::make_unique<PrefixAwareLru>(); }

}  // namespace kvtier
