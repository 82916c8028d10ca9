// `kvtier doctor`.

#include <algorithm>
#include <array>

#include "admin/admin.h"
#include "admin/findings.h"
#include "admin/masters.h"
#include "admin/output.h"
#include "base/error.h"
#include "base/token.h"
#include "cluster/rdma/environment.h"
#include "host/agreement.h"
#include "host/client/link.h"
#include "host/open_pool.h"
#include "net/socket.h"

namespace kvtier::admin {
namespace {

constexpr std::array<std::string_view, 3> kGradeNames = {"ok", "warning", "error"};

/// A process that only joins, perhaps as a tenant, has nothing to probe but its way in.
Finding ExamineAttaching(const Config& config) {
  const auto attached = ReadToken(config.host.token_file).and_then([&](const std::string& token) {
    return Link::Open(config.host.socket, {config.host.tenant, token, ""}, config,
                      Now() + kProbePatience);
  });
  const auto agreed =
      attached.and_then([&](const auto& link) { return Compare(config, link->welcome()); });
  if (agreed)
    return {Grade::kOk, "owner", "it accepts this config at " + config.host.socket.native()};
  return {Grade::kError, "owner", agreed.error().message,
          "start `kvtier serve`, and check host.socket, host.tenant and host.token_file"};
}

std::optional<wire::Report> ExamineOwner(const Config& config, Findings& findings) {
  const auto add = [&](Grade grade, std::string text, std::string fix = "") {
    findings.push_back({grade, "owner", std::move(text), std::move(fix)});
  };
  const auto asked = AskOwner(config, {});
  if (!asked) {
    add(Grade::kError, asked.error().message,
        "resume or restart it; until then, stores with this config run uncached");
    return std::nullopt;
  }
  const std::optional<OwnerAnswer>& answer = *asked;
  if (!answer) {
    if (config.host.attach_only && !config.host.auto_start) {
      add(Grade::kWarning, "none is running, so engines run uncached",
          "start `kvtier serve` with this config");
    } else {
      add(Grade::kOk, IsPrivate(config) ? "each store has a pool of its own" : "none is running");
    }
    return std::nullopt;
  }
  add(Grade::kOk, answer->owner);
  const wire::Report& report = answer->report;
  if (const Result<std::string> differences = Compare(config, report.config); !differences) {
    add(Grade::kError, differences.error().message,
        "give every process of the host the same config");
  } else if (!differences->empty()) {
    add(Grade::kWarning, *differences, "restart the owner with this config");
  }
  if (report.bypassed) add(Grade::kWarning, "the bypass is on", "run `kvtier bypass off`");
  for (const wire::TierState& tier : report.tiers) {
    if (tier.reason.empty() || (report.bypassed && tier.state == "disabled")) continue;
    add(Grade::kWarning,
        fmt::format("its tier \"{}\" is {}: {}", tier.name, tier.state, tier.reason),
        tier.state == "disabled"
            ? "run `kvtier tier enable` on it"
            : "mend the cause; restart the owner if the tier does not return by itself");
  }
  return report;
}

void ExamineTenants(const Config& config, Findings& findings) {
  if (config.host.tenant_socket.empty()) return;
  for (const TenantConfig& tenant : config.host.tenants) {
    if (const auto token = ReadToken(tenant.token_file); !token)
      findings.push_back({Grade::kError, "tenant " + tenant.name, token.error().message,
                          "correct its token_file"});
  }
}

void ExamineTelemetry(const TelemetryConfig& telemetry, bool has_owner, Findings& findings) {
  const std::optional<HostPort> address = HostPort::Parse(telemetry.listen.value_or(""));
  if (!address) return;
  if (const auto token = ReadToken(telemetry.token_file); !token) {
    findings.push_back(
        {Grade::kError, "telemetry", token.error().message, "correct telemetry.token_file"});
  }
  if (has_owner) return;  // The port may be its own.
  if (const auto listener = net::Listener::Open(*address); !listener) {
    findings.push_back({Grade::kWarning, "telemetry", listener.error().message,
                        "free the port, or change telemetry.listen; the store works without it"});
  }
}

void ExamineMasters(const ClusterConfig& cluster, Findings& findings) {
  Findings own;
  for (const std::string& address : cluster.masters) {
    const auto nodes = DialMaster(cluster, {address}).and_then([](const auto& master) {
      return master->ListNodes(false, Now() + kProbePatience);
    });
    const std::string subject = "master " + address;
    if (nodes) {
      own.push_back(
          {Grade::kOk, subject,
           fmt::format("it accepts the token and this version{}, and knows {}",
                       cluster.tls ? " over TLS" : "", CountText(nodes->size(), "node"))});
    } else {
      own.push_back({Grade::kError, subject, nodes.error().message,
                     nodes.error().code == ErrorCode::kConfig
                         ? "give this node the master's token in cluster.token_file, and run the "
                           "same release on both"
                         : "start `kvtier master` there, and check the firewall and that both ends "
                           "have the same tls"});
    }
  }
  // One master is enough.
  const bool any_works = std::ranges::count(own, Grade::kOk, &Finding::grade) > 0;
  for (Finding& finding : own) {
    if (any_works) finding.grade = std::min(finding.grade, Grade::kWarning);
    findings.push_back(std::move(finding));
  }
}

void PrintFindings(const Findings& findings, bool as_json) {
  Json list = Json::array();
  Table table;
  for (const Finding& finding : findings) {
    const std::string grade(kGradeNames.at(static_cast<size_t>(finding.grade)));
    list.push_back({{"grade", grade},
                    {"subject", finding.subject},
                    {"text", finding.text},
                    {"fix", finding.fix}});
    table.push_back({grade, finding.subject, finding.text});
    if (!finding.fix.empty()) table.push_back({"", "", "fix: " + finding.fix});
  }
  as_json ? PrintJson({{"findings", list}}) : PrintTable(table);
}

}  // namespace

Result<> Doctor(const Options& options) {
  cluster::PrepareForUcx();
  const Result<Config> config = LoadChosenConfig(options);
  KVTIER_TRY(config);
  Findings findings;
  if (config->host.IsPureClient()) {
    findings.push_back(ExamineAttaching(*config));
  } else {
    const std::optional<wire::Report> owner = ExamineOwner(*config, findings);
    ExamineTiers(*config, owner ? &*owner : nullptr, findings);
    ExamineTenants(*config, findings);
    ExamineTelemetry(config->telemetry, owner.has_value(), findings);
  }
  if (const std::optional<ClusterConfig>& cluster = config->cluster)
    ExamineMasters(*cluster, findings);
  ExamineMachine(*config, findings);
  PrintFindings(findings, options.json);
  const auto errors =
      static_cast<uint64_t>(std::ranges::count(findings, Grade::kError, &Finding::grade));
  if (errors == 0) return {};
  return Fail(ErrorCode::kUnavailable, "{} that the config asks for cannot work",
              CountText(errors, "thing"));
}

}  // namespace kvtier::admin
