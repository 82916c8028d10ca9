#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kvtier/config.h"
#include "kvtier/stats.h"
#include "tier/shared/object_tier.h"
#include "tier/tier.h"

namespace kvtier {

/// A tier of the config, as it turned out. It has a `tier`, or `shared`, or neither if it is
/// disabled or was skipped for good.
struct TierSlot {
  std::shared_ptr<Tier> tier;
  std::shared_ptr<ObjectTier> shared;
  /// Its name, type and capacity and, unless it opened whole, its state and the reason.
  TierStats notice;
  PlacementConfig placement;
  bool is_fallback = false;
  /// For a shared tier: whether it has just passed its probe.
  bool probed = false;
};

struct Level;
/// The first of these that takes a block gets it.
using Route = std::vector<const Level*>;

/// An open tier, and the ways that blocks leave it.
struct Level {
  [[nodiscard]] bool persistent() const { return local == nullptr || local->persistent(); }
  [[nodiscard]] bool usable() const {
    return shared != nullptr ? shared->serving() : local->usable();
  }
  [[nodiscard]] bool disabled() const {
    return local != nullptr ? local->disabled() : shared != nullptr && shared->disabled();
  }
  /// Whether writes pass it over. Disabled memory must still commit the room that it has lent.
  [[nodiscard]] bool skipped() const {
    return (local != nullptr && local->skipped()) || (disabled() && persistent());
  }
  /// As Tier::Find(), with no I/O.
  void Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe) const {
    shared != nullptr ? shared->Find(digests, found, probe) : local->Find(digests, found, probe);
  }

  Tier* local = nullptr;
  ObjectTier* shared = nullptr;
  size_t index = 0;
  size_t group = 0;  ///< The index of the first level of its group.
  uint32_t weight = 1;

  Route through;  ///< Gets a copy of each block that arrives here.
  Route down;     ///< Gets the blocks that would be evicted.
  Route up;       ///< Gets the blocks that are promoted.
  Route refill;   ///< Gets a copy of those too, as it would have of a put.
  /// The hit on which a block is promoted, or 0 for never.
  uint32_t promote_after = 0;
  bool moves_up = false;
  /// Whether a block that is read here is offered to `through` again, if that lacks it.
  bool mends = false;
};

/// A level for each open tier, nearest first. They point at each other, so the vector must not be
/// copied.
std::vector<Level> PlanLevels(std::span<const TierSlot> slots, const Config& config);

/// Stands for the peers in a read. It has no tier, and is not one of the stack's levels.
Level PlanPeers(std::span<const Level> levels, const Config& config);

/// Where puts go.
Route PlanEntry(std::span<const Level> levels, std::span<const TierSlot> slots,
                const Config& config);

bool AnyUsable(const Route& route);

}  // namespace kvtier
