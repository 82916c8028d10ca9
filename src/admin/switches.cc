// `kvtier tier` and `kvtier bypass`.

#include "admin/admin.h"
#include "admin/output.h"
#include "admin/owner_line.h"
#include "base/error.h"

namespace kvtier::admin {
namespace {

Result<> Switch(const Options& options, const wire::Command& command) {
  const Result<Config> config = LoadChosenConfig(options);
  KVTIER_TRY(config);
  const auto asked = AskOwner(*config, command);
  KVTIER_TRY(asked);
  const std::optional<OwnerAnswer>& answer = *asked;
  if (!answer) {
    return Fail(ErrorCode::kUnavailable,
                "no process shares a pool with this config, and a switch lasts only as long as "
                "its owner; to keep a tier out, set \"enabled: false\"");
  }
  const wire::Report& report = answer->report;
  if (report.error) return tl::unexpected(*report.error);
  Json tiers = Json::array();
  Table table = {{"TIER", "STATE", "REASON"}};
  for (const wire::TierState& tier : report.tiers) {
    tiers.push_back({{"name", tier.name}, {"state", tier.state}, {"reason", tier.reason}});
    table.push_back({tier.name, tier.state, tier.reason});
  }
  if (options.json) {
    PrintJson({{"owner_pid", report.pid}, {"bypassed", report.bypassed}, {"tiers", tiers}});
    return {};
  }
  PrintTable(table);
  PrintLine("The bypass is {}. This lasts while process {} owns the pool.",
            report.bypassed ? "on" : "off", report.pid);
  return {};
}

}  // namespace

Result<> SwitchTier(const Options& options, const std::string& name, bool enabled) {
  using enum wire::Command::Verb;
  return Switch(options, {.verb = enabled ? kEnable : kDisable, .tier = name});
}

Result<> SwitchBypass(const Options& options, bool on) {
  using enum wire::Command::Verb;
  return Switch(options, {.verb = on ? kBypassOn : kBypassOff});
}

}  // namespace kvtier::admin
