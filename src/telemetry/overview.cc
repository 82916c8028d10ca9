#include "telemetry/overview.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/units.h"
#include "kvtier/store.h"
#include "telemetry/arithmetic.h"
#include "telemetry/verdict.h"

namespace kvtier::telemetry {
namespace {

Json MasterJson(const MasterView& master) {
  Json json;
  json["problem"] = ToJson(master.problem);
  json["figures"] = Json::object();
  for (const Figure& figure : master.figures) json["figures"][figure.name] = figure.value;
  json["nodes"] = Json::array();
  return json;
}

/// A cluster's figures, and what is wrong in it.
struct Summary {
  Stats total;
  Stats recent;
  std::vector<Finding> faults;
};

/// What the master itself can tell, and no node does.
std::vector<Finding> MastersFaults(const MasterView& master, const History& history) {
  if (!master.problem.empty()) {
    return {{"bad", fmt::format("The master cannot list its nodes: {}", master.problem),
             "Check its Redis or Valkey. The nodes' local tiers still serve."}};
  }
  std::vector<Finding> faults;
  if (master.shards_down > 0) {
    faults.push_back({"bad",
                      fmt::format("The master cannot reach {} of its directory.",
                                  CountText(master.shards_down, "shard")),
                      "Restore that Redis or Valkey. The nodes then fill it again by themselves."});
  }
  for (const auto& [id, seen] : history.departed()) {
    if (std::ranges::count(master.nodes, id, &NodeView::id) > 0) continue;
    faults.push_back({"warn", fmt::format("Node {} has left the cluster.", id),
                      "If that was not meant, read its log and start it again."});
  }
  if (master.nodes.empty() && faults.empty()) {
    faults.push_back({"tip", "No node has joined.",
                      "Give each node's config this master under `cluster.master`."});
  }
  return faults;
}

Json SumUp(const MasterView& master, const History& history, Summary& summary) {
  Json json = MasterJson(master);
  summary.total.version = Version();
  summary.faults = MastersFaults(master, history);
  for (NodeView node : master.nodes) {
    const Stats stats = std::exchange(node.stats, {}).value_or(Stats());
    const Stats recent = history.Recent(node.id, stats);
    AddUp(summary.total, stats);
    AddUp(summary.recent, recent);
    std::vector<Finding> faults = FindFaults(recent);
    if (node.silent) {
      faults.push_back({"bad", "It has stopped reporting, so its blocks are out of reach.",
                        "Check that it runs, and the network between it and the master."});
    }
    Json& item = json["nodes"].emplace_back(ToJson(node));
    item["level"] = Judge(recent, faults).level;
    item["lookup_keys"] = recent.lookup_keys;
    item["lookup_hits"] = recent.lookup_hits;
    item["peer_read_bytes"] = recent.cluster.value_or(ClusterStats()).read_bytes;
    item["clients"] = recent.clients;
    for (Finding& fault : faults) {
      fault.problem = fmt::format("On {}: {}", node.id, fault.problem);
      summary.faults.push_back(std::move(fault));
    }
  }
  return json;
}

}  // namespace

std::string FormatStats(const Snapshot& snapshot) {
  if (!snapshot.master) return ToJson(snapshot.pool).dump();
  Json json = MasterJson(*snapshot.master);
  json["nodes"] = ToJson(snapshot.master->nodes);
  return json.dump();
}

std::string FormatOverview(const Snapshot& snapshot, const History& history) {
  Summary summary;
  if (snapshot.pool) {
    summary.total = *snapshot.pool;
    summary.recent = history.Recent("", summary.total);
    summary.recent.attached.clear();
    summary.faults = FindFaults(summary.recent);
  }
  Json json;
  json["master"] = snapshot.master ? SumUp(*snapshot.master, history, summary) : Json();
  json["verdict"] = ToJson(Judge(summary.recent, std::move(summary.faults)));
  json["stats"] = ToJson(summary.total);
  json["recent"] = ToJson(summary.recent);
  json["history"] = history.Charts(Now());
  return json.dump();
}

}  // namespace kvtier::telemetry
