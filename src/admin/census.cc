#include "admin/census.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "admin/namespace_text.h"
#include "admin/shared_visit.h"
#include "admin/stored_drive.h"
#include "base/error.h"

namespace kvtier::admin {
namespace {

/// A damaged record has no name to give.
constexpr uint64_t kNameTries = 4;

void PutInOrder(Census& census, const Config& config) {
  for (wire::NamespaceUse& use : census.namespaces) {
    for (const TenantConfig& tenant : config.host.tenants) {
      if (use.name_space.empty() && TenantTag(tenant.name) == TenantTagIn(use.scope_id))
        use.tenant = tenant.name;
    }
  }
  std::ranges::sort(census.namespaces, {}, [](const wire::NamespaceUse& use) {
    uint64_t bytes = 0;
    for (const wire::TierUse& tier : use.tiers) bytes += tier.bytes;
    return std::tuple(std::string_view(use.tenant), ~bytes, use.scope_id);
  });
}

}  // namespace

Census CensusFrom(CommandOutcome&& outcome, const Config& config) {
  Census census{.namespaces = std::move(outcome.namespaces), .owner_pid = outcome.report.pid};
  for (const wire::TierState& tier : outcome.report.tiers) {
    census.tiers.push_back(tier.name);
    if (tier.state == "ready" || tier.state == "disabled") continue;
    census.gaps.push_back(fmt::format("tier \"{}\" is {}{}{}", tier.name, tier.state,
                                      tier.reason.empty() ? "" : ": ", tier.reason));
  }
  PutInOrder(census, config);
  return census;
}

Census CensusOfStopped(const Config& config) {
  Census census;
  std::map<uint64_t, wire::NamespaceUse> by_id;
  const auto count = [&](const std::string& tier, uint64_t id, uint64_t bytes, auto read_header) {
    wire::NamespaceUse& use = by_id[id];
    use.scope_id = id;
    if (use.tiers.empty() || use.tiers.back().name != tier) use.tiers.push_back({tier});
    use.tiers.back().bytes += bytes;
    if (use.tiers.back().blocks++ < kNameTries && use.name_space.empty())
      NameFrom(read_header(), use);
  };
  const auto visit = [&](const std::string& tier, const std::string& gap) {
    if (std::ranges::count(census.tiers, tier) == 0) census.tiers.push_back(tier);
    if (!gap.empty()) census.gaps.push_back(fmt::format("tier \"{}\": {}", tier, gap));
  };

  const StoredDrives drives(config, /*lock=*/false);
  for (size_t i = 0; i < drives.all().size(); ++i) {
    StoredDrive& drive = *drives.all()[i];
    std::string gap = drive.problem().value_or(Error{}).message;
    for (const ManifestRow& row :
         drive.holds_store() ? drive.ReadManifest(gap) : std::vector<ManifestRow>()) {
      if (!drives.IsGone(i, row))
        count(drive.tier().name, row.stamp.id, row.size, [&] { return drive.ReadHeader(row); });
    }
    visit(drive.tier().name, gap);
  }
  for (const TierConfig* tier : SharedTiersOf(config)) {
    SharedVisit shared(*tier, config);
    const auto blocks = shared.Await().and_then([&] { return shared.List(drives.generations()); });
    visit(tier->name, blocks ? "" : blocks.error().message);
    if (!blocks) continue;
    for (const Sighting& block : *blocks) {
      count(tier->name, block.id.stamp.id, block.stored_bytes,
            [&] { return FetchHeader(shared.tier(), block.id, Now() + kProbePatience); });
    }
  }
  for (auto& [id, use] : by_id) census.namespaces.push_back(std::move(use));
  PutInOrder(census, config);
  return census;
}

Result<const wire::NamespaceUse*> Choose(const Census& census, const std::string& text,
                                         bool or_name) {
  const wire::NamespaceUse* chosen = nullptr;
  for (const wire::NamespaceUse& use : census.namespaces) {
    if (!HasId(use, text) && !(or_name && use.name_space == "n" + text)) continue;
    if (chosen != nullptr) {
      return Fail(ErrorCode::kInvalidArgument,
                  "\"{}\" may mean {:016x} or {:016x}; give one of those", text, chosen->scope_id,
                  use.scope_id);
    }
    chosen = &use;
  }
  if (chosen != nullptr) return chosen;
  return Fail(ErrorCode::kInvalidArgument,
              "no namespace has the id {}\"{}\"; `kvtier namespaces` lists them",
              or_name ? "or name " : "", text);
}

}  // namespace kvtier::admin
