// `kvtier clear`.

#include <algorithm>
#include <utility>

#include "admin/admin.h"
#include "admin/census.h"
#include "admin/masters.h"
#include "admin/namespace_text.h"
#include "admin/shared_visit.h"
#include "base/error.h"
#include "host/owner.h"
#include "kvtier/namespace.h"

namespace kvtier::admin {
namespace {

/// The running owner, or else this process, which then owns the pool for a moment.
class Executor {
 public:
  explicit Executor(const Config& config) : config_(config) {}

  Result<CommandOutcome> Run(wire::Command command) {
    for (int tries = 0; !own_; ++tries) {
      auto asked = AskOwner(config_, command);
      KVTIER_TRY(asked);
      if (std::optional<OwnerAnswer>& answer = *asked) return *std::move(answer);
      if (tries == 2 || config_.host.IsPureClient())
        return Fail(ErrorCode::kUnavailable, "the pool's owner cannot be reached");
      KVTIER_TRY(TakeOver());
    }
    command.budget_ns =
        wire::BudgetFor(Deadlines(config_.timeouts).Flush(command.scope_ids.size() * 64 * kMiB));
    return CarryOut(command, own_->pool());
  }

  /// A node that is stopped would tell its cluster only at its next start.
  Result<> TellCluster() {
    if (!own_ || !config_.cluster) return {};
    const auto master = DialMaster(*config_.cluster, config_.cluster->masters);
    KVTIER_TRY(master);
    return (*master)
        ->MergeGenerations(own_->pool()->log().AllGenerations(), Now() + kProbePatience)
        .map([&](const Generations&) {});
  }

 private:
  Result<> TakeOver() {
    Config quiet = config_;
    if (IsMemoryOnly(quiet)) {
      return Fail(ErrorCode::kUnavailable,
                  "this config keeps blocks only in memory, and no process shares a pool with it");
    }
    std::erase_if(quiet.tiers, [](const TierConfig& tier) { return tier.type == TierType::kHbm; });
    for (TierConfig& tier : quiet.tiers) tier.prefault = false;
    quiet.cluster.reset();
    quiet.telemetry.listen.reset();
    quiet.recording = {};
    return Owner::Acquire(quiet).map([&](auto owner) { own_ = std::move(owner); });
  }

  const Config& config_;
  std::shared_ptr<Owner> own_;
};

Result<> CheckChoice(const ClearChoice& choice) {
  const std::array ways = {choice.all, choice.id.has_value(), choice.name || choice.tenant};
  if (std::ranges::count(ways, true) != 1) {
    return Fail(ErrorCode::kInvalidArgument,
                "choose what to clear, with one of --namespace, --id, --tenant and --all");
  }
  if (choice.tenant == "") return Fail(ErrorCode::kInvalidArgument, "--tenant needs a name");
  return {};
}

Result<std::vector<wire::NamespaceUse>> Select(const Census& census, const ClearChoice& choice,
                                               const Config& config) {
  if (choice.id)
    return Choose(census, *choice.id, false).map([](const auto* use) { return std::vector{*use}; });
  const std::string tenant = choice.tenant.value_or(config.host.tenant);
  std::vector<wire::NamespaceUse> chosen = census.namespaces;
  if (!choice.all) std::erase_if(chosen, [&](const auto& use) { return use.tenant != tenant; });
  if (choice.tenant && chosen.empty() &&
      std::ranges::count(config.host.tenants, tenant, &TenantConfig::name) == 0)
    return Fail(ErrorCode::kInvalidArgument, "there is no tenant \"{}\"", tenant);
  if (!choice.name) return chosen;

  const Scope scope(tenant, Namespace(*choice.name).encoded(), 0);
  std::erase_if(chosen, [&](const auto& use) { return use.scope_id != scope.stamp().id; });
  if (!chosen.empty()) return chosen;
  // Its blocks may be where this host cannot see them. Otherwise the name is a slip.
  if (config.cluster || !census.gaps.empty() || !SharedTiersOf(config).empty())
    return std::vector<wire::NamespaceUse>{{scope.stamp().id, tenant, scope.name_space()}};
  return Fail(ErrorCode::kInvalidArgument,
              "there is no namespace \"{}\"; `kvtier namespaces` lists them", *choice.name);
}

}  // namespace

Result<> Clear(const Options& options, const ClearChoice& choice) {
  KVTIER_TRY(CheckChoice(choice));
  const Result<Config> config = LoadChosenConfig(options);
  KVTIER_TRY(config);
  Executor executor(*config);
  auto counted = executor.Run({.verb = wire::Command::Verb::kCensus});
  KVTIER_TRY(counted);
  const Census census = CensusFrom(*std::move(counted), *config);
  const auto chosen = Select(census, choice, *config);
  KVTIER_TRY(chosen);

  wire::Command command{.verb = wire::Command::Verb::kClear};
  for (const wire::NamespaceUse& use : *chosen) command.scope_ids.push_back(use.scope_id);
  const auto cleared = executor.Run(command);
  KVTIER_TRY(cleared);
  if (const std::optional<Error>& error = cleared->report.error) return tl::unexpected(*error);

  Json list = Json::array();
  for (const wire::NamespaceUse& use : *chosen) {
    list.push_back(NamespaceJson(use));
    if (options.json) continue;
    PrintLine(
        "Cleared {} {}{}, which had {}.", ShortId(use.scope_id), NamespaceText(use.name_space, 72),
        use.tenant.empty() ? "" : fmt::format(" of tenant \"{}\"", use.tenant), HoldingsText(use));
  }
  if (options.json) PrintJson({{"cleared", list}});
  if (!options.json && chosen->empty()) PrintLine("There was nothing to clear.");
  if (const Result<> told = executor.TellCluster(); !told) {
    return Fail(ErrorCode::kUnavailable,
                "the cluster will hear of it only when this node next starts: {}",
                told.error().message);
  }
  if (choice.name || choice.id || census.gaps.empty()) return {};
  return Fail(ErrorCode::kUnavailable, "other namespaces may remain, since {}",
              census.gaps.front());
}

}  // namespace kvtier::admin
