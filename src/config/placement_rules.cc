#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/rules.h"
#include "config/schema.h"

namespace kvtier::config {
namespace {

using Tiers = std::span<const TierConfig>;

/// Whether `name` is the tier's or its group's.
bool AnswersTo(const TierConfig& tier, const std::string& name) {
  return !name.empty() && (tier.name == name || tier.placement.group == name);
}

bool InOneGroup(const TierConfig& a, const TierConfig& b) {
  return !a.placement.group.empty() && a.placement.group == b.placement.group;
}

void CheckKnown(Tiers tiers, const std::string& name, std::string_view key, const Place& place) {
  std::vector<std::string_view> names;
  for (const TierConfig& tier : tiers) {
    if (AnswersTo(tier, name)) return;
    names.emplace_back(tier.name);
    const std::string& group = tier.placement.group;
    if (!group.empty() && std::ranges::count(names, group) == 0) names.emplace_back(group);
  }
  throw Problem(place, "unknown tier or group {} in {} ({})", Quote(name), key,
                names.empty() ? "storage.tiers lists none" : Suggest(name, names));
}

void CheckGroup(Tiers tiers, size_t index) {
  const TierConfig& tier = tiers[index];
  const std::string& group = tier.placement.group;
  if (group.empty()) return;
  const Place place = At(TierKey(index), "group");
  CheckName(group, "group", place);
  kWeight.Check(tier.placement.weight, At(TierKey(index), kWeight.key));
  for (size_t i = 0; i < tiers.size(); ++i) {
    const TierConfig& other = tiers[i];
    if (other.name == group && !InOneGroup(tier, other)) {
      throw Problem(place, "group {} has the name of a tier that is not in it; rename one",
                    Quote(group));
    }
    if (i < index && InOneGroup(tier, other) && !InOneGroup(tier, tiers[index - 1])) {
      throw Problem(place, "the tiers of group {} must be neighbours, but {} is between {} and {}",
                    Quote(group), Quote(tiers[index - 1].name), Quote(other.name),
                    Quote(tier.name));
    }
  }
}

void CheckOffload(Tiers tiers, size_t index) {
  const TierConfig& tier = tiers[index];
  const PlacementConfig& placement = tier.placement;
  if (placement.offload_trigger == OffloadTrigger::kWatermark && !tier.capacity_bytes) {
    throw Problem(At(TierKey(index), "offload_trigger"),
                  "tier {} needs a capacity_gb, of which its watermarks are fractions",
                  Quote(tier.name));
  }
  const Place place = At(TierKey(index), "offload_to");
  if (placement.offload_trigger == OffloadTrigger::kNever && !placement.offload_to.empty()) {
    throw Problem(place, "offload_to is given, but offload_trigger is \"never\"; remove one");
  }
  for (const std::string& name : placement.offload_to) {
    CheckKnown(tiers, name, "offload_to", place);
    for (size_t i = 0; i < tiers.size(); ++i) {
      if (!AnswersTo(tiers[i], name) || (i > index && !InOneGroup(tier, tiers[i]))) continue;
      throw Problem(place, "tier {} cannot offload to {}: blocks only go to later tiers{}",
                    Quote(tier.name), Quote(name),
                    InOneGroup(tier, tiers[i]) ? ", outside its own group" : "");
    }
  }
}

/// Whether `from` may copy blocks, as they arrive, to the later tier `to`.
bool WritesThrough(const TierConfig& from, const TierConfig& to) {
  if (!from.enabled || !to.enabled || InOneGroup(from, to)) return false;
  const std::vector<std::string>& targets = from.placement.offload_to;
  const auto names_it = [&to](const std::string& name) { return AnswersTo(to, name); };
  if (!targets.empty() && std::ranges::none_of(targets, names_it)) return false;
  const OffloadTrigger trigger = from.placement.offload_trigger;
  if (trigger != OffloadTrigger::kAuto) return trigger == OffloadTrigger::kWriteThrough;
  if (IsPersistent(from.type)) return IsShared(to.type);
  return IsPersistent(to.type) || from.type == TierType::kHbm || !targets.empty();
}

void CheckPromotion(Tiers tiers, size_t index, Durability durability) {
  const TierConfig& tier = tiers[index];
  if (tier.placement.promote_trigger == PromoteTrigger::kOnHits) {
    kPromoteHits.Check(tier.placement.promote_hits, At(TierKey(index), kPromoteHits.key));
  }
  if (tier.placement.promote_mode != PromoteMode::kMove) return;
  const Place place = At(TierKey(index), "promote_mode");
  if (IsShared(tier.type)) {
    throw Problem(place,
                  "promote_mode \"move\" would take blocks from the other hosts that use tier {}; "
                  "use \"copy\"",
                  Quote(tier.name));
  }
  for (const TierConfig& earlier : tiers.first(index)) {
    if (durability == Durability::kStrict && tier.enabled && IsDisk(tier.type) && earlier.enabled &&
        earlier.type == TierType::kMemory) {
      throw Problem(place,
                    "promote_mode \"move\" would leave blocks only in memory tier {}, but "
                    "durability is \"strict\"; use \"copy\"",
                    Quote(earlier.name));
    }
    if (!WritesThrough(earlier, tier)) continue;
    throw Problem(
        place,
        "promote_mode is \"move\", but tier {0} writes through to {1}; use \"copy\", or give "
        "{0} an offload_trigger of on_evict or watermark, or an offload_to without {1}",
        Quote(earlier.name), Quote(tier.name));
  }
}

void CheckEntry(const Config& config) {
  const std::string& name = config.entry_tier;
  if (name.empty()) return;
  const Place place = At("storage", "entry_tier");
  CheckKnown(config.tiers, name, "entry_tier", place);
  const auto is_entry = [&name](const TierConfig& tier) {
    return tier.enabled && AnswersTo(tier, name);
  };
  if (std::ranges::none_of(config.tiers, is_entry)) {
    throw Problem(place, "entry_tier is {}, which is not enabled", Quote(name));
  }
}

}  // namespace

void CheckPlacement(const Config& config) {
  for (size_t i = 0; i < config.tiers.size(); ++i) CheckGroup(config.tiers, i);
  for (size_t i = 0; i < config.tiers.size(); ++i) {
    CheckOffload(config.tiers, i);
    CheckPromotion(config.tiers, i, config.durability);
  }
  CheckEntry(config);
}

}  // namespace kvtier::config
