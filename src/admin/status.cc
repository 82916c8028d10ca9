#include <unistd.h>

#include <algorithm>
#include <utility>

#include "admin/output.h"
#include "admin/owner_line.h"
#include "base/error.h"
#include "host/open_pool.h"
#include "kvtier/store.h"
#include "telemetry/arithmetic.h"
#include "telemetry/json_fields.h"
#include "telemetry/verdict.h"

namespace kvtier::admin {
namespace {

using telemetry::Quantile;
using telemetry::Ratio;

constexpr auto kWatchInterval = std::chrono::seconds(1);

/// A tenant may know only its own figures, and must attach to prove who it is.
Result<Stats> AskAsTenant(Config config) {
  config.host.attach_only = true;
  config.host.auto_start = false;
  config.telemetry.log_level = LogLevel::kOff;
  Result<Stats> stats =
      Store::Open(config, {}).and_then([](const Store& store) { return store.GetStats(); });
  if (stats && stats->role == "detached") return Fail(ErrorCode::kUnavailable, "{}", stats->notice);
  return stats;
}

Result<Stats> AskForStats(const Config& config) {
  if (config.host.IsPureClient() && !config.host.tenant.empty()) return AskAsTenant(config);
  if (IsPrivate(config)) {
    return Fail(ErrorCode::kConfig,
                "a pool that has only memory is private to its process; set host.socket");
  }
  auto answer = AskOwner(config, {wire::Command::Verb::kStats});
  KVTIER_TRY(answer);
  if (!*answer) return Fail(ErrorCode::kUnavailable, "no process has this config's pool open");
  (*answer)->stats.role = "owner";
  return std::move((*answer)->stats);
}

std::string LatencyText(const Latency& latency) {
  if (!Quantile(latency, 0.5)) return "-";
  return fmt::format("{} / {}", TimeText(Quantile(latency, 0.5)),
                     TimeText(Quantile(latency, 0.99)));
}

std::string FillText(uint64_t used, uint64_t capacity) {
  return capacity == 0 ? BytesText(used)
                       : fmt::format("{} of {}", BytesText(used), BytesText(capacity));
}

std::string HitText(const auto& figures) {
  return PercentText(Ratio(figures.lookup_hits, figures.lookup_keys));
}

void PrintFigures(const Stats& stats) {
  Table tiers = {
      {"TIER", "STATE", "USED", "HITS", "EVICTIONS", "READ P50 / P99", "WRITE P50 / P99"}};
  for (const TierStats& tier : stats.tiers) {
    tiers.push_back({tier.name, tier.state, FillText(tier.used_bytes, tier.capacity_bytes),
                     std::to_string(tier.hits), std::to_string(tier.evictions),
                     LatencyText(tier.read_latency), LatencyText(tier.write_latency)});
  }
  Table sizes = {{"CAPACITY", "BYTES", "ESTIMATED HITS"}};
  for (const Estimate& size : stats.estimates)
    sizes.push_back(
        {fmt::format("{}%", size.capacity_percent), BytesText(size.capacity_bytes), HitText(size)});
  Table tenants = {{"TENANT", "HITS", "READ", "WRITTEN", "REJECTED"}};
  for (const TenantStats& tenant : stats.tenants) {
    tenants.push_back({tenant.name.empty() ? "(default)" : tenant.name, HitText(tenant),
                       BytesText(tenant.read_bytes), BytesText(tenant.written_bytes),
                       std::to_string(tenant.rejected)});
  }
  Table clients = {{"CLIENT", "HITS", "READ", "WRITTEN", "NAMESPACE"}};
  for (const ClientStats& client : stats.attached) {
    clients.push_back({std::to_string(client.pid), HitText(client), BytesText(client.read_bytes),
                       BytesText(client.written_bytes), client.name_space});
  }
  Table cluster = {{"NODE", "STATE", "MASTER", "NODES", "FROM PEERS", "TO PEERS"}};
  if (const auto& node = stats.cluster) {
    cluster.push_back({node->node_id, node->state, node->master, std::to_string(node->nodes),
                       BytesText(node->read_bytes + node->received_bytes),
                       BytesText(node->served_bytes + node->written_bytes)});
  }
  for (const Table& table : {tiers, sizes, tenants, clients, cluster}) {
    if (table.size() == 1) continue;
    PrintLine("");
    PrintTable(table);
  }
}

void PrintStatus(const Stats& stats, bool json) {
  const telemetry::Verdict verdict = telemetry::Judge(stats, telemetry::FindFaults(stats));
  if (json) {
    telemetry::Json all = telemetry::ToJson(stats);
    all["verdict"] = telemetry::ToJson(verdict);
    return fmt::print("{}\n", all.dump());
  }
  PrintLine("{}", verdict.headline);
  for (const telemetry::Finding& finding : verdict.findings) {
    PrintLine("  {:5} {}", finding.level + ":", finding.problem);
    PrintLine("        {}", finding.advice);
  }
  const auto moved = [](uint64_t blocks, uint64_t bytes, const Latency& latency) {
    return fmt::format("{}, {}; p50 / p99 {}", CountText(blocks, "block"), BytesText(bytes),
                       LatencyText(latency));
  };
  Table about = {
      {"Owner", fmt::format("process {}, kvtier {}, up {}, with {}", stats.owner_pid, stats.version,
                            TimeText(std::max<uint64_t>(stats.uptime_seconds, 1)),
                            CountText(stats.clients, "client"))},
      {"Gets", moved(stats.hits, stats.read_bytes, stats.get_latency)},
      {"Puts", moved(stats.puts, stats.written_bytes, stats.put_latency)}};
  if (!stats.dashboard.empty()) about.push_back({"Dashboard", stats.dashboard});
  PrintLine("");
  PrintTable(about);
  PrintFigures(stats);
}

void PrintRates(const Stats& step, std::chrono::duration<double> time) {
  const auto rate = [&](uint64_t bytes) {
    return BytesText(static_cast<uint64_t>(static_cast<double>(bytes) / time.count()));
  };
  PrintLine("");
  PrintLine("Now: hits {}, reading {}/s, writing {}/s", HitText(step), rate(step.read_bytes),
            rate(step.written_bytes));
}

}  // namespace

Result<> ShowStatus(const Options& options, bool watch) {
  const Result<Config> config = LoadChosenConfig(options);
  KVTIER_TRY(config);
  // A watch outlasts the owner, and shows the next.
  for (std::optional<std::pair<TimePoint, Stats>> last;;
       std::this_thread::sleep_for(kWatchInterval)) {
    const Result<Stats> stats = AskForStats(*config);
    if (!stats && (!watch || stats.error().code == ErrorCode::kConfig))
      return tl::unexpected(stats.error());
    if (watch && !options.json)
      fmt::print("{}", isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[2J" : "\n");
    if (stats || options.json) {
      PrintStatus(stats ? *stats : Stats{"detached", stats.error().message}, options.json);
    } else {
      PrintLine("{}", stats.error().message);
    }
    if (stats && last && !options.json)
      PrintRates(telemetry::Since(*stats, last->second), Now() - last->first);
    last = stats ? std::optional(std::pair(Now(), *stats)) : std::nullopt;
    if (std::fflush(stdout) != 0) return FailErrno("write to", "standard output");
    if (!watch) return {};
  }
}

}  // namespace kvtier::admin
