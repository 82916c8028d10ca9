#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <unordered_map>

#include "policy/partitioned_policy.h"
#include "tier/block_table.h"
#include "tier/shares.h"
#include "tier/tier.h"

namespace kvtier {

/// Tells a tier's policy which block continues which. Not thread-safe.
///
/// Children can be stored before their parent, or outlive it. The parent is then a ghost: an entry
/// with a digest and nothing else. When the block itself arrives it adopts its ghost, so the chain
/// is whole again. A ghost lasts as long as it has children.
///
/// They are orphans once this host has had the parent and lost it from every tier. A parent that it
/// has never seen may well be on another node.
class Chains {
 public:
  Chains(BlockTable& table, PartitionedPolicy& policy) : table_(table), policy_(policy) {}

  /// Links a listed block. See Newcomer for `found`. Invalidates references to entries.
  void Join(Slot slot, Digest parent, Tenant tenant, uint64_t size, bool found = false);
  /// Call it before Leave() for a block that the policy chose.
  void NoteEviction(Slot slot) { policy_.NoteEviction(slot, table_[slot].digest.low); }
  /// Unlinks a block that has been unlisted. Its entry may stay on as a ghost.
  void Leave(Slot slot);
  /// Says that these may have just left another tier.
  void Suspect(std::span<const Digest> digests);
  /// See Tier::FindOrphans(). It lets go of the tier's lock while it asks.
  void FindOrphans(std::unique_lock<std::mutex>& lock, const Finder& find);

  /// Whether a block that is not here has children that are.
  [[nodiscard]] bool Awaits(Digest digest) const { return waiting_.contains(digest); }
  /// The digest of the block before this one, if that is known.
  [[nodiscard]] Digest ParentOf(Slot slot) const { return table_[policy_.Parent(slot)].digest; }

 private:
  /// A ghost that is not adopted yet.
  struct Absent {
    Slot slot;
    bool had;  // By this host.
    bool urgent = true;
  };
  using Absents = std::list<Absent>;

  Slot SlotFor(Digest parent, Tenant tenant);
  /// Makes a slot the ghost of its digest, unless there are too many.
  bool Haunt(Slot slot, bool had);
  /// Ends a ghost that has no children, and so on up its chain.
  void Prune(Slot slot);

  BlockTable& table_;
  PartitionedPolicy& policy_;
  Absents absents_;  // In the order in which they are to be looked for.
  std::unordered_map<Digest, Absents::iterator, Digest::Hash> waiting_;
  uint64_t ghosts_ = 0;
  Slot last_joined_ = kNoSlot;
};

}  // namespace kvtier
