#pragma once

#include <cstdint>
#include <unordered_map>

#include "policy/partitioned_policy.h"
#include "tier/block_table.h"
#include "tier/shares.h"

namespace kvtier {

/// Tells a tier's policy which block continues which. Not thread-safe.
///
/// Children can be stored before their parent, or outlive it. The parent is then a ghost: an entry
/// with a digest and nothing else. When the block itself arrives it adopts its ghost, so the chain
/// is whole again. A ghost lasts as long as it has children.
class Chains {
 public:
  Chains(BlockTable& table, PartitionedPolicy& policy) : table_(table), policy_(policy) {}

  /// Links a listed block. Invalidates references to entries.
  void Join(Slot slot, Digest parent, Tenant tenant);
  /// Unlinks a block that has been unlisted. Its entry may stay on as a ghost.
  void Leave(Slot slot);

  /// The digest of the block before this one, if that is known.
  [[nodiscard]] Digest ParentOf(Slot slot) const { return table_[policy_.Parent(slot)].digest; }

 private:
  Slot SlotFor(Digest parent, Tenant tenant);
  /// Makes a slot the ghost of its digest, unless there are too many.
  bool Haunt(Slot slot);
  /// Ends a ghost that has no children, and so on up its chain.
  void Prune(Slot slot);

  BlockTable& table_;
  PartitionedPolicy& policy_;
  std::unordered_map<Digest, Slot, Digest::Hash> waiting_;  // Ghosts that are not adopted yet.
  uint64_t ghosts_ = 0;
  Slot last_joined_ = kNoSlot;
};

}  // namespace kvtier
