#include "cluster/master_site.h"

#include <algorithm>
#include <utility>

#include "telemetry/stats_json.h"

namespace kvtier::cluster {
namespace {

/// Nodes' figures come in steps, which shorter samples would draw as spikes.
constexpr int kHeartbeatsPerSample = 10;

std::vector<telemetry::Figure> FiguresOf(const MasterStats& s) {
  std::vector<telemetry::Figure> all;
  const auto visit = [&](const char* name, uint64_t value, Metric metric) {
    all.push_back({name, value, metric});
  };
  KVTIER_STAT(shards_down, Gauge("Shards of the directory that cannot be reached."));
  KVTIER_STAT(nodes, Gauge("Nodes that have joined."));
  KVTIER_STAT(silent_nodes, Gauge("Nodes that are left out of answers for their silence."));
  KVTIER_STAT(engines, Gauge("Registered ids that have no storage."));
  KVTIER_STAT(locations, Gauge("Entries in the directory."));
  KVTIER_STAT(joins, Count("Nodes that joined."));
  KVTIER_STAT(leaves, Count("Nodes that left."));
  KVTIER_STAT(expiries, Count("Nodes that were forgotten for their silence."));
  KVTIER_STAT(reports, Count("Heartbeats."));
  KVTIER_STAT(gaps, Count("Reports that came out of sequence."));
  KVTIER_STAT(resyncs, Count("Whole lists of blocks that nodes sent."));
  KVTIER_STAT(changes, Count("Locations written or erased."));
  KVTIER_STAT(lookups, Count("Calls that asked where blocks are."));
  KVTIER_STAT(keys_asked, Count("Blocks that those calls named."));
  KVTIER_STAT(keys_found, Count("Those that some node had."));
  KVTIER_STAT(blocks_routed, Count("Blocks that were given a node to be put on."));
  KVTIER_STAT(removals, Count("Removals kept for nodes that are away."));
  KVTIER_STAT(router_keys, Count("Blocks in routers' matches."));
  KVTIER_STAT(sweeps, Count("Sweeps of the directory."));
  KVTIER_STAT(calls, Count("Calls over the network."));
  KVTIER_STAT(calls_refused, Count("Calls refused for their token or their version."));
  KVTIER_STAT(calls_failed, Count("Calls that failed."));
  return all;
}

telemetry::NodeView ViewOf(const NodeRecord& node, std::chrono::milliseconds silence) {
  return {.id = node.profile.peer.id,
          .address = node.profile.peer.address,
          .tags = node.profile.tags,
          .draining = node.load.draining,
          .storage_only = node.profile.storage_only,
          .capacity_bytes = node.load.capacity_bytes,
          .used_bytes = node.load.used_bytes,
          .blocks = node.blocks,
          .silent_seconds = static_cast<uint64_t>(node.silent_for / std::chrono::seconds(1)),
          .silent = node.silent_for >= silence,
          .stats = node.load.metrics.empty() ? std::nullopt
                                             : std::optional(StatsFromJson(node.load.metrics))};
}

telemetry::Snapshot LookAt(Master& master, std::chrono::milliseconds silence) {
  const MasterStats stats = master.stats();
  telemetry::MasterView view{.figures = FiguresOf(stats), .shards_down = stats.shards_down};
  // A registry that is known to be down is not waited for, since health checks would wait too.
  if (!stats.healthy) {
    view.problem = "its registry cannot be reached";
  } else if (const auto nodes = master.ListNodes(true, Now() + std::chrono::seconds(1))) {
    for (const NodeRecord& node : *nodes) view.nodes.push_back(ViewOf(node, silence));
  } else {
    view.problem = nodes.error().message;
  }
  return {.master = std::move(view)};
}

}  // namespace

Result<std::unique_ptr<telemetry::Site>> OpenMasterSite(const TelemetryConfig& config,
                                                        Master& master,
                                                        const MasterOptions& options) {
  using std::chrono::milliseconds;
  return telemetry::Site::Open(
      config, {.look = [&master, silence = options.silence] { return LookAt(master, silence); },
               .ready = [&master] { return master.stats().healthy; },
               .interval = std::clamp(kHeartbeatsPerSample * options.heartbeat, milliseconds(2000),
                                      milliseconds(30000))});
}

}  // namespace kvtier::cluster
