// `kvtier namespaces`.

#include <algorithm>
#include <tuple>

#include "admin/admin.h"
#include "admin/census.h"
#include "admin/namespace_text.h"
#include "base/error.h"

namespace kvtier::admin {
namespace {

constexpr size_t kMaxHints = 16;
constexpr size_t kNameWidth = 72;

struct Difference {
  std::string field;
  std::optional<std::string> first;
  std::optional<std::string> second;
};

/// All that tells one namespace from another.
NamespaceFields TraitsOf(const wire::NamespaceUse& use) {
  NamespaceFields traits =
      FieldsOf(use.name_space).value_or(NamespaceFields{{"(name)", NamespaceText(use.name_space)}});
  if (!use.tenant.empty()) traits["(tenant)"] = fmt::format("\"{}\"", use.tenant);
  return traits;
}

std::vector<Difference> Differences(const NamespaceFields& first, const NamespaceFields& second) {
  std::map<std::string, Difference> all;
  for (const auto& [name, value] : first) all[name].first = value;
  for (const auto& [name, value] : second) all[name].second = value;
  std::vector<Difference> differences;
  for (const auto& [name, both] : all) {
    if (both.first != both.second) differences.push_back({name, both.first, both.second});
  }
  return differences;
}

bool NeverHits(const wire::NamespaceUse& use) {
  return use.calls && use.calls->lookup_keys + use.calls->misses > 0 &&
         use.calls->lookup_hits + use.calls->hits == 0;
}

/// The namespace with blocks that differs in the fewest fields. Among equals, another rank of the
/// same engine, which would not hit either, comes last.
const wire::NamespaceUse* NearestTo(const wire::NamespaceUse& use, const Census& census) {
  const NamespaceFields traits = TraitsOf(use);
  const wire::NamespaceUse* nearest = nullptr;
  std::tuple<size_t, bool, ptrdiff_t> least;
  for (const wire::NamespaceUse& other : census.namespaces) {
    if (&other == &use || other.tiers.empty() || other.name_space.empty()) continue;
    const std::string& a = use.name_space;
    const std::string& b = other.name_space;
    const ptrdiff_t alike =
        (std::ranges::mismatch(a, b).in1 - a.begin()) +
        (std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
    const std::tuple distance(Differences(traits, TraitsOf(other)).size(), NeverHits(other),
                              -alike);
    if (nearest == nullptr || distance < least)
      std::tie(nearest, least) = std::pair(&other, distance);
  }
  return nearest;
}

Json DifferencesJson(const wire::NamespaceUse& first, const wire::NamespaceUse& second) {
  const auto value = [](const std::optional<std::string>& text) {
    return text ? Json(*text) : Json();
  };
  Json all = Json::object();
  for (const Difference& one : Differences(TraitsOf(first), TraitsOf(second)))
    all[one.field] = Json::array({value(one.first), value(one.second)});
  return all;
}

void PrintDifferences(const wire::NamespaceUse& first, const wire::NamespaceUse& second) {
  Table table = {{"", "FIELD", ShortId(first.scope_id), ShortId(second.scope_id)}};
  for (const Difference& one : Differences(TraitsOf(first), TraitsOf(second)))
    table.push_back({"", one.field, one.first.value_or("(none)"), one.second.value_or("(none)")});
  PrintTable(table);
}

/// Those that never hit, with their nearest neighbours, which may be null. The busiest are first.
std::vector<std::pair<const wire::NamespaceUse*, const wire::NamespaceUse*>> HintsFor(
    const Census& census) {
  std::vector<std::pair<const wire::NamespaceUse*, const wire::NamespaceUse*>> hints;
  for (const wire::NamespaceUse& use : census.namespaces) {
    if (NeverHits(use)) hints.emplace_back(&use, nullptr);
  }
  std::ranges::stable_sort(hints, std::greater(), [](const auto& hint) {
    return hint.first->calls->lookup_keys + hint.first->calls->misses;
  });
  hints.resize(std::min(hints.size(), kMaxHints));
  for (auto& [use, nearest] : hints) nearest = NearestTo(*use, census);
  return hints;
}

void PrintAllAsJson(const Census& census) {
  Json json = {{"owner_pid", census.owner_pid == 0 ? Json() : Json(census.owner_pid)},
               {"namespaces", Json::array()},
               {"never_hit", Json::array()},
               {"gaps", census.gaps}};
  for (const wire::NamespaceUse& use : census.namespaces)
    json["namespaces"].push_back(NamespaceJson(use));
  for (const auto& [use, nearest] : HintsFor(census)) {
    json["never_hit"].push_back(
        {{"id", ShortId(use->scope_id)},
         {"nearest", nearest != nullptr ? Json(ShortId(nearest->scope_id)) : Json()},
         {"differences", nearest != nullptr ? DifferencesJson(*use, *nearest) : Json()}});
  }
  PrintJson(json);
}

Table TableOf(const Census& census) {
  const bool tenants = !census.namespaces.back().tenant.empty();
  Table table = {{"ID"}};
  if (tenants) table[0].emplace_back("TENANT");
  table[0].insert(table[0].end(), census.tiers.begin(), census.tiers.end());
  if (census.owner_pid != 0) table[0].insert(table[0].end(), {"LOOKUP HITS", "GET HITS"});
  table[0].emplace_back("NAMESPACE");
  for (const wire::NamespaceUse& use : census.namespaces) {
    std::vector<std::string>& row = table.emplace_back(1, ShortId(use.scope_id));
    if (tenants) row.push_back(use.tenant.empty() ? "-" : use.tenant);
    for (const std::string& name : census.tiers) {
      const auto tier = std::ranges::find(use.tiers, name, &wire::TierUse::name);
      row.push_back(
          tier == use.tiers.end()
              ? "-"
              : fmt::format("{}, {}", CountText(tier->blocks, "block"), BytesText(tier->bytes)));
    }
    if (census.owner_pid != 0) {
      const auto ratio = [](uint64_t hits, uint64_t all) {
        return all == 0 ? "-" : fmt::format("{} of {}", hits, all);
      };
      const wire::CallCounts calls = use.calls.value_or(wire::CallCounts());
      row.insert(row.end(), {ratio(calls.lookup_hits, calls.lookup_keys),
                             ratio(calls.hits, calls.hits + calls.misses)});
    }
    row.push_back(NamespaceText(use.name_space, kNameWidth));
  }
  return table;
}

void PrintAll(const Census& census) {
  census.namespaces.empty() ? PrintLine("There are no namespaces.") : PrintTable(TableOf(census));
  if (census.owner_pid == 0) PrintLine("No owner is running, so there are no counts of hits.");
  for (const std::string& gap : census.gaps) PrintLine("There may be more, since {}", gap);
  for (const auto& [use, nearest] : HintsFor(census)) {
    fmt::print("\n");
    if (nearest == nullptr) {
      PrintLine("{} has never hit, and no other namespace has blocks.", ShortId(use->scope_id));
      continue;
    }
    PrintLine("{} has never hit. The nearest namespace with blocks is {}:", ShortId(use->scope_id),
              ShortId(nearest->scope_id));
    PrintDifferences(*use, *nearest);
  }
}

void PrintOne(const wire::NamespaceUse& use) {
  PrintLine("{} has {}.", ShortId(use.scope_id), HoldingsText(use));
  Table table;
  for (const auto& [name, value] : TraitsOf(use)) table.push_back({"", name, value});
  PrintTable(table);
}

}  // namespace

Result<> ShowNamespaces(const Options& options, const std::vector<std::string>& chosen) {
  const Result<Config> config = LoadChosenConfig(options);
  KVTIER_TRY(config);
  auto asked = AskOwner(*config, {.verb = wire::Command::Verb::kCensus});
  KVTIER_TRY(asked);
  std::optional<OwnerAnswer>& answer = *asked;
  const Census census = answer ? CensusFrom(*std::move(answer), *config) : CensusOfStopped(*config);
  std::vector<const wire::NamespaceUse*> uses;
  for (const std::string& text : chosen)
    KVTIER_TRY(Choose(census, text, true).map([&](const auto* use) { uses.push_back(use); }));
  if (uses.empty()) {
    options.json ? PrintAllAsJson(census) : PrintAll(census);
  } else if (uses.size() == 1) {
    options.json ? PrintJson(NamespaceJson(*uses[0])) : PrintOne(*uses[0]);
  } else {
    options.json ? PrintJson(DifferencesJson(*uses[0], *uses[1]))
                 : PrintDifferences(*uses[0], *uses[1]);
  }
  return {};
}

}  // namespace kvtier::admin
