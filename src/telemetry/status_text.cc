#include "telemetry/status_text.h"

#include <algorithm>
#include <vector>

#include "telemetry/arithmetic.h"
#include "telemetry/json_fields.h"
#include "telemetry/units.h"
#include "telemetry/verdict.h"

namespace kvtier::telemetry {
namespace {

using Row = std::vector<std::string>;

/// Nothing for a heading alone.
std::string TableText(std::vector<Row> rows) {
  if (rows.size() < 2) return "";
  std::vector<size_t> widths(rows.front().size());
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text = "\n";
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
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

std::string Tables(const Stats& stats) {
  std::vector<Row> tiers = {
      {"TIER", "STATE", "USED", "HITS", "EVICTIONS", "READ P50 / P99", "WRITE P50 / P99"}};
  for (const TierStats& tier : stats.tiers) {
    tiers.push_back({tier.name, tier.state, FillText(tier.used_bytes, tier.capacity_bytes),
                     std::to_string(tier.hits), std::to_string(tier.evictions),
                     LatencyText(tier.read_latency), LatencyText(tier.write_latency)});
  }
  std::vector<Row> sizes = {{"CAPACITY", "BYTES", "ESTIMATED HITS"}};
  for (const Estimate& size : stats.estimates)
    sizes.push_back(
        {fmt::format("{}%", size.capacity_percent), BytesText(size.capacity_bytes), HitText(size)});
  std::vector<Row> tenants = {{"TENANT", "HITS", "READ", "WRITTEN", "REJECTED"}};
  for (const TenantStats& tenant : stats.tenants) {
    tenants.push_back({tenant.name.empty() ? "(default)" : tenant.name, HitText(tenant),
                       BytesText(tenant.read_bytes), BytesText(tenant.written_bytes),
                       std::to_string(tenant.rejected)});
  }
  std::vector<Row> clients = {{"CLIENT", "HITS", "READ", "WRITTEN", "NAMESPACE"}};
  for (const ClientStats& client : stats.attached) {
    clients.push_back({std::to_string(client.pid), HitText(client), BytesText(client.read_bytes),
                       BytesText(client.written_bytes), client.name_space});
  }
  std::vector<Row> cluster = {{"NODE", "STATE", "MASTER", "NODES", "FROM PEERS", "TO PEERS"}};
  if (const auto& node = stats.cluster) {
    cluster.push_back({node->node_id, node->state, node->master, std::to_string(node->nodes),
                       BytesText(node->read_bytes + node->received_bytes),
                       BytesText(node->served_bytes + node->written_bytes)});
  }
  return TableText(tiers) + TableText(sizes) + TableText(tenants) + TableText(clients) +
         TableText(cluster);
}

}  // namespace

std::string StatusText(const Stats& stats) {
  const Verdict verdict = Judge(stats, FindFaults(stats));
  std::string text = verdict.headline + "\n";
  for (const Finding& finding : verdict.findings)
    text += fmt::format("  {:5} {}\n        {}\n", finding.level + ":", Printable(finding.problem),
                        finding.advice);
  text += fmt::format("\nOwner      process {}, kvtier {}, up {}, with {}\n", stats.owner_pid,
                      Printable(stats.version),
                      TimeText(static_cast<double>(std::max<uint64_t>(stats.uptime_seconds, 1))),
                      CountText(stats.clients, "client"));
  if (!stats.dashboard.empty()) text += fmt::format("Dashboard  {}\n", Printable(stats.dashboard));
  text += fmt::format("Gets       {}, {}; p50 / p99 {}\n", CountText(stats.hits, "block"),
                      BytesText(stats.read_bytes), LatencyText(stats.get_latency));
  text += fmt::format("Puts       {}, {}; p50 / p99 {}\n", CountText(stats.puts, "block"),
                      BytesText(stats.written_bytes), LatencyText(stats.put_latency));
  return text + Tables(stats);
}

std::string StatusJson(const Stats& stats) {
  Json json = ToJson(stats);
  json["verdict"] = ToJson(Judge(stats, FindFaults(stats)));
  return json.dump() + "\n";
}

}  // namespace kvtier::telemetry
