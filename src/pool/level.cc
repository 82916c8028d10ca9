#include "pool/level.h"

#include <algorithm>
#include <string_view>

namespace kvtier {
namespace {

/// The fallback comes before the shared tiers that it stands in for, so that they get its blocks
/// when they are back.
std::vector<const TierSlot*> InStackOrder(std::span<const TierSlot> slots) {
  std::vector<const TierSlot*> open;
  for (const TierSlot& slot : slots) {
    if (!slot.tier && !slot.shared) continue;
    const auto is_shared = [](const TierSlot* other) { return other->shared != nullptr; };
    open.insert(slot.is_fallback ? std::ranges::find_if(open, is_shared) : open.end(), &slot);
  }
  return open;
}

bool Answers(const TierSlot& slot, std::string_view name) {
  return slot.notice.name == name || slot.placement.group == name;
}

template <typename Predicate>
Route Select(std::span<const Level> levels, Predicate wanted) {
  Route route;
  for (const Level& level : levels) {
    if (wanted(level)) route.push_back(&level);
  }
  return route;
}

void PlanOffload(Level& level, std::span<const Level> levels,
                 std::span<const TierSlot* const> slots) {
  const PlacementConfig& placement = slots[level.index]->placement;
  const auto below = [&](const Level& other) {
    const TierSlot& slot = *slots[other.index];
    // A drive that joined late has no use for the one that stood in for it.
    if (slot.is_fallback && level.persistent()) return false;
    return other.group > level.group &&
           (placement.offload_to.empty() || slot.is_fallback ||
            std::ranges::any_of(placement.offload_to,
                                [&](const std::string& name) { return Answers(slot, name); }));
  };
  switch (placement.offload_trigger) {
    case OffloadTrigger::kNever:
      return;
    case OffloadTrigger::kWriteThrough:
      level.through = Select(levels, below);
      return;
    case OffloadTrigger::kOnEvict:
    case OffloadTrigger::kWatermark:
      level.down = Select(levels, below);
      return;
    case OffloadTrigger::kAuto:
      break;
  }
  if (level.persistent()) {
    level.through = Select(levels, [&](const Level& to) { return below(to) && to.shared; });
    level.down =
        Select(levels, [&](const Level& to) { return below(to) && to.local && to.persistent(); });
  } else if (level.local->gpu() != nullptr || !placement.offload_to.empty()) {
    level.through = Select(levels, below);
  } else {
    level.through =
        Select(levels, [&](const Level& to) { return to.persistent() && to.group != level.group; });
  }
}

uint32_t PromoteAfter(const PlacementConfig& placement, const Config& config) {
  switch (placement.promote_trigger) {
    case PromoteTrigger::kAuto:
      return config.promote_on_read ? 1 : 0;
    case PromoteTrigger::kOnRead:
      return 1;
    case PromoteTrigger::kOnHits:
      return placement.promote_hits;
    case PromoteTrigger::kNever:
      break;
  }
  return 0;
}

/// GPU memory is left out: it gets a block only on the way to a buffer on a GPU.
void PlanPromotion(Level& level, std::span<const Level> levels) {
  const Route above = Select(levels, [&](const Level& to) {
    return to.group < level.group && (to.shared || to.local->gpu() == nullptr);
  });
  if (above.empty()) return;
  const Level& top = *above.front();
  if (top.persistent()) {
    level.up = above;
    return;
  }
  level.up = {&top};
  std::ranges::copy_if(top.through, std::back_inserter(level.refill),
                       [&](const Level* to) { return to->group < level.group; });
}

}  // namespace

std::vector<Level> PlanLevels(std::span<const TierSlot> slots, const Config& config) {
  const std::vector<const TierSlot*> open = InStackOrder(slots);
  std::vector<Level> levels;
  for (const TierSlot* slot : open) {
    const PlacementConfig& placement = slot->placement;
    const size_t index = levels.size();
    const bool joins = index > 0 && !placement.group.empty() &&
                       open[index - 1]->placement.group == placement.group;
    levels.push_back({.local = slot->tier.get(),
                      .shared = slot->shared.get(),
                      .index = index,
                      .group = joins ? levels.back().group : index,
                      .weight = placement.weight,
                      .promote_after = PromoteAfter(placement, config),
                      .moves_up = placement.promote_mode == PromoteMode::kMove && slot->tier});
  }
  const auto has_budget = [&](const Level* level) {
    return std::ranges::any_of(config.tiers, [&](const TierConfig& tier) {
      return tier.write_budget_tb_per_day && tier.name == open[level->index]->notice.name;
    });
  };
  for (Level& level : levels) {
    PlanOffload(level, levels, open);
    level.mends = level.persistent() ? !level.through.empty()
                                     : std::ranges::any_of(level.through, has_budget);
  }
  for (Level& level : levels) PlanPromotion(level, levels);
  return levels;
}

Level PlanPeers(std::span<const Level> levels, const Config& config) {
  Level peers{.index = levels.size(),
              .group = levels.size(),
              .promote_after = config.cluster && config.cluster->cache_remote_fetches ? 1U : 0U};
  // A memory tier takes their blocks as they are read, so only a drive needs a route.
  const Route own = Select(levels, [](const Level& to) { return to.local && !to.local->gpu(); });
  if (!own.empty() && own.front()->persistent()) peers.up = own;
  return peers;
}

Route PlanEntry(std::span<const Level> levels, std::span<const TierSlot> slots,
                const Config& config) {
  const auto named = [&](const TierSlot& slot) { return Answers(slot, config.entry_tier); };
  const auto entry = config.entry_tier.empty() ? slots.begin() : std::ranges::find_if(slots, named);
  const std::vector<const TierSlot*> open = InStackOrder(slots);
  const Route route = Select(levels, [&](const Level& level) {
    return entry != slots.end() && open[level.index] >= &*entry;
  });
  return route.empty() ? Select(levels, [](const Level&) { return true; }) : route;
}

bool AnyUsable(const Route& route) { return std::ranges::any_of(route, &Level::usable); }

}  // namespace kvtier
