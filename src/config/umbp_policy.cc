#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/text.h"
#include "config/umbp.h"
#include "config/value.h"

namespace kvtier::config {
namespace {

/// Says that a valid policy gets the nearest behaviour that kvtier has.
void Approximate(std::string_view field, std::string_view how) {
  if (Logs(LogLevel::kWarning))
    WarnOnceOfUmbp(field, fmt::format("in the backend policy, {} {}", field, how));
}

/// `fields` has a space between names.
Section ReadObject(const Value& value, std::string_view fields) {
  Section object(value);
  const std::vector<std::string_view> known = Split(fields, ' ');
  for (const Value& entry : object.entries()) {
    if (std::ranges::count(known, entry.name()) > 0) continue;
    throw Problem(entry.place(), "unknown field {} in {} ({})", Quote(entry.name()), value.name(),
                  Suggest(entry.name(), known));
  }
  return object;
}

Value RequiredField(const Value& object, std::string_view field) {
  const std::optional<Value> value = Section(object).Find(field);
  if (!value) throw Problem(object.place(), "{} needs the field {}", object.name(), Quote(field));
  return *value;
}

/// The value's index in `choices`, which has a space between them.
size_t ReadChoice(const Value& value, std::string_view choices) {
  return value.Choice(Split(choices, ' '));
}

uint64_t ReadCapacity(const Value& value) {
  constexpr std::string_view kExpected = "a whole number above 0 with B, KiB, MiB, GiB or TiB";
  constexpr std::array<std::string_view, 5> kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  const std::string& text = value.Text(kExpected);
  uint64_t count = 0;
  const char* end = text.data() + text.size();
  const std::string_view unit(std::from_chars(text.data(), end, count).ptr, end);
  const auto shift = 10 * (std::ranges::find(kUnits, unit) - kUnits.begin());
  if (shift > 40 || count == 0 || count > UINT64_MAX >> shift) throw value.Mismatch(kExpected);
  return count << shift;
}

/// One tier, or one for each NUMA node.
std::vector<TierConfig> ReadBackend(const Value& value, const TierConfig& memory,
                                    const TierConfig& disk) {
  const size_t type = ReadChoice(RequiredField(value, "type"), "hbm dram ssd");
  constexpr std::array kFields = {"type capacity devices", "type capacity numa_node",
                                  "type capacity path staging_slots"};
  const Section backend = ReadObject(value, kFields.at(type));
  TierConfig tier = std::array{TierConfig{.type = TierType::kHbm}, memory, disk}.at(type);
  tier.name = value.name();
  tier.capacity_bytes = ReadCapacity(RequiredField(value, "capacity"));
  if (tier.type == TierType::kHbm) {
    const Value devices = RequiredField(value, "devices");
    if (devices.Items("a list of GPUs").empty()) throw devices.Mismatch("a list of GPUs");
    backend.ReadList(kDevices, tier.devices);
    return {tier};
  }
  if (tier.type != TierType::kMemory) {
    const Value path = RequiredField(value, "path");
    CheckPath(path.Text("a directory"), path.place());
    tier.paths = {Spelling(path.Text("")).parent_path()};
    uint32_t unused = 0;
    backend.Read({"staging_slots", Unit::kCount, false, INT32_MAX}, unused);
    return {tier};
  }
  const std::optional<Value> nodes = backend.Find(kNumaNode.key);
  tier.numa_node.reset();
  if (!nodes || nodes->node().text == "-1" || nodes->OneOrMore().empty()) return {tier};
  const std::vector<Value> items = nodes->OneOrMore();
  std::vector<TierConfig> parts;
  for (const Value& item : items) {
    TierConfig& part = parts.emplace_back(tier);
    part.numa_node = static_cast<int>(item.Number(kNumaNode));
    part.capacity_bytes = *tier.capacity_bytes / items.size();
    if (items.size() > 1) part.name += fmt::format(".{}", *part.numa_node);
  }
  return parts;
}

/// The field of one dialect or of the other.
std::optional<Value> FindInEither(const Section& level, std::string_view now,
                                  std::string_view earlier) {
  std::optional<Value> old = level.Find(earlier);
  if (!old) return level.Find(now);
  if (level.Find(now)) throw Problem(old->place(), "both {} and {} are given", now, earlier);
  return old;
}

void ReadPolicyPromotion(const Value& value, const Section& level, PlacementConfig& placement) {
  using enum PromoteTrigger;
  placement.promote_trigger = kNever;
  if (const auto trigger = FindInEither(level, "promote_trigger", "promote_on_read")) {
    placement.promote_trigger = std::array{kNever, kOnRead, kOnHits}.at(
        trigger->name() == "promote_on_read" ? static_cast<size_t>(trigger->Bool())
                                             : ReadChoice(*trigger, "never on_read on_hits"));
  }
  if (placement.promote_trigger == kOnHits) {
    NumberRule rule = kPromoteHits;
    rule.max = UINT32_MAX;
    const double hits = RequiredField(value, rule.key).Number(rule);
    placement.promote_hits = static_cast<uint32_t>(std::min(hits, kPromoteHits.max));
    if (hits > kPromoteHits.max)
      Approximate(rule.key, fmt::format("is {}; using the limit, {}", hits, kPromoteHits.max));
  } else if (const auto hits = level.Find(kPromoteHits.key)) {
    throw Problem(hits->place(), "promote_hits needs the promote_trigger on_hits");
  }
  if (const auto mode = FindInEither(level, "promote_mode", "promotion_mode"))
    placement.promote_mode = static_cast<PromoteMode>(mode->Choice(kPromoteModes));
}

/// Gives `shared` what all the backends of one of UMBP's tiers have in common.
void ReadLevelRules(const Value& value, const Section& level, TierConfig& shared) {
  if (const auto rule = level.Find("placement_policy")) ReadChoice(*rule, "weighted");
  if (const auto rule = level.Find("candidate_policy");
      rule && ReadChoice(*rule, "lru key_order") == 1)
    Approximate("candidate_policy", "is key_order; using the eviction policy's order");
  PlacementConfig& placement = shared.placement;
  if (const auto targets = level.Find("offload_to")) {
    for (const Value& target : targets->Items("a list of names"))
      placement.offload_to.push_back(target.Text("a name"));
  }
  placement.offload_trigger = OffloadTrigger::kNever;
  if (level.Find("offload_trigger") || !placement.offload_to.empty()) {
    const bool at_watermark =
        ReadChoice(RequiredField(value, "offload_trigger"), "on_evict watermark") == 1;
    if (!placement.offload_to.empty())
      placement.offload_trigger =
          at_watermark ? OffloadTrigger::kWatermark : OffloadTrigger::kOnEvict;
  }
  double high = 0.9;
  double low = 0.7;
  level.Read(kHighWatermark, high);
  level.Read(kLowWatermark, low);
  if (low >= high) {
    throw Problem(value.place(), "low_watermark is {}, but must be below high_watermark, {}", low,
                  high);
  }
  if (placement.offload_trigger == OffloadTrigger::kWatermark) {
    shared.high_watermark = high;
    shared.low_watermark = low;
  }
  ReadPolicyPromotion(value, level, placement);
}

class PolicyReader {
 public:
  PolicyReader(const Value& root, const TierConfig& memory, const TierConfig& disk)
      : root_(root), top_(ReadObject(root, "schema_version entry_tier backends tiers")) {
    if (const auto version = top_.Find("schema_version"); version && version->Text("1") != "1")
      throw version->Mismatch("1");
    const Section backends(RequiredField(root, "backends"));
    for (const Value& backend : backends.entries())
      unused_[backend.name()] = ReadBackend(backend, memory, disk);
  }

  void Read(Config& config) {
    const Value levels = RequiredField(root_, "tiers");
    for (const Value& level : levels.Items("a list")) ReadLevel(level);
    if (tiers_.empty()) throw levels.Mismatch("a list of one tier or more");
    if (!unused_.empty())
      throw Problem(levels.place(), "no tier has the backend {}", Quote(unused_.begin()->first));
    for (TierConfig& tier : tiers_) {
      for (const std::string& name : std::exchange(tier.placement.offload_to, {})) {
        if (!names_.contains(name))
          throw Problem(levels.place(), "offload_to names {}, which is no tier or backend",
                        Quote(name));
        std::ranges::copy(names_[name], std::back_inserter(tier.placement.offload_to));
      }
    }
    const std::optional<Value> entry = top_.Find("entry_tier");
    const std::vector<std::string_view> names(levels_.begin(), levels_.end());
    const size_t index = entry ? entry->Choice(names) : 0;
    if (promotes_[index])
      throw Problem(levels.place(), "tier {} is the entry, so it cannot promote",
                    Quote(names[index]));
    config.entry_tier = index == 0 ? "" : names_[levels_[index]].front();
    config.tiers = std::move(tiers_);
  }

 private:
  void ReadLevel(const Value& value) {
    const Section level = ReadObject(
        value,
        "name backends placement_policy offload_to offload_trigger high_watermark low_watermark "
        "promote_trigger promote_hits promote_mode promote_on_read promotion_mode "
        "candidate_policy");
    std::string name = fmt::format("tier_{}", levels_.size());
    level.ReadText("name", "a name", name);
    CheckName(name, "tier", value.place());
    if (std::ranges::count(levels_, name) > 0)
      throw Problem(value.place(), "two tiers are called {}", Quote(name));
    TierConfig shared;
    ReadLevelRules(value, level, shared);
    std::vector<TierConfig> members = TakeMembers(RequiredField(value, "backends"));
    const bool group = members.size() > 1;
    if (group) shared.placement.group = name;
    names_[name] = {group ? name : members.front().name};
    levels_.push_back(name);
    promotes_.push_back(shared.placement.promote_trigger != PromoteTrigger::kNever);
    for (TierConfig& member : members) {
      shared.placement.weight = group ? member.placement.weight : 1;
      member.placement = shared.placement;
      member.high_watermark = shared.high_watermark;
      member.low_watermark = shared.low_watermark;
      tiers_.push_back(std::move(member));
    }
  }

  /// With their weights, and the fastest first.
  std::vector<TierConfig> TakeMembers(const Value& value) {
    const Section weights(value);
    if (weights.entries().empty()) throw Problem(value.place(), "a tier needs a backend");
    std::multimap<int, std::pair<TierConfig, double>> ranked;
    double most = 0;
    size_t common = 1;  // Makes the weights of a backend's parts whole.
    for (const Value& entry : weights.entries()) {
      auto backend = unused_.extract(entry.name());
      if (!backend) {
        throw Problem(entry.place(), "backend {} {}", Quote(entry.name()),
                      names_.contains(entry.name()) ? "is in two tiers" : "is not defined");
      }
      const size_t parts = backend.mapped().size();
      const double weight =
          entry.Number({"a weight", Unit::kCount, false, UINT32_MAX}) / static_cast<double>(parts);
      most = std::max(most, weight);
      common = std::lcm(common, parts);
      std::vector<std::string> names;
      for (TierConfig& part : backend.mapped()) {
        const int rank = part.type == TierType::kHbm ? 0 : 1 + static_cast<int>(IsDisk(part.type));
        const auto gpus = ranked.find(0);
        if (rank == 0 && gpus != ranked.end()) {
          AddGpus(part, gpus->second.first);
          most = std::max(most, gpus->second.second += weight);
          names.push_back(gpus->second.first.name);
        } else {
          names.push_back(part.name);
          ranked.emplace(rank, std::pair(std::move(part), weight));
        }
      }
      names_.emplace(entry.name(), std::move(names));
    }
    const double scale = std::min(static_cast<double>(common), kWeight.max / most);
    std::vector<TierConfig> members;
    for (auto& [rank, member] : ranked) {
      member.first.placement.weight =
          static_cast<uint32_t>(std::max(1.0, std::round(member.second * scale)));
      members.push_back(std::move(member.first));
    }
    return members;
  }

  /// There is one hbm tier, which takes as much from each of its GPUs.
  static void AddGpus(const TierConfig& more, TierConfig& tier) {
    const uint64_t ours = *tier.capacity_bytes / tier.devices.size();
    const uint64_t theirs = *more.capacity_bytes / more.devices.size();
    if (ours != theirs)
      Approximate("capacity", "differs between GPUs; using the smallest for each");
    std::ranges::copy(more.devices, std::back_inserter(tier.devices));
    tier.capacity_bytes = std::min(ours, theirs) * tier.devices.size();
  }

  const Value root_;
  const Section top_;
  std::map<std::string, std::vector<TierConfig>> unused_;
  /// What each of the policy's tiers and backends is called in the Config.
  std::map<std::string, std::vector<std::string>> names_;
  std::vector<std::string> levels_;
  std::vector<bool> promotes_;
  std::vector<TierConfig> tiers_;
};

}  // namespace

void ReadUmbpPolicy(std::string_view text, const TierConfig& memory, const TierConfig& disk,
                    Config& config) {
  const std::shared_ptr<const Node> root = ParseYaml(text);
  PolicyReader(Value(*root, "the policy", {.line = root->line}), memory, disk).Read(config);
}

}  // namespace kvtier::config
