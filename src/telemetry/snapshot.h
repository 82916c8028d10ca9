#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pool/stats_fields.h"

namespace kvtier::telemetry {

/// A node, as its master knows it.
struct NodeView {
  std::string id;
  std::string address;
  std::map<std::string, std::string> tags;
  bool draining = false;
  bool storage_only = false;
  uint64_t capacity_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t blocks = 0;
  uint64_t silent_seconds = 0;
  bool silent = false;
  std::optional<Stats> stats;  ///< The last that it sent.
};

KVTIER_STATS_FIELDS(NodeView) {
  KVTIER_STAT(id, None());
  KVTIER_STAT(address, Info());
  KVTIER_STAT(tags, None());
  KVTIER_STAT(draining, Gauge("1 if the node is read from, and gets no blocks."));
  KVTIER_STAT(storage_only, Gauge("1 if the node has no engine."));
  KVTIER_STAT(capacity_bytes, Gauge("Payload that the node can hold."));
  KVTIER_STAT(used_bytes, Gauge("Payload that the node holds."));
  KVTIER_STAT(blocks, Gauge("Blocks that the master knows the node to have."));
  KVTIER_STAT(silent_seconds, Gauge("Time since the node's last heartbeat."));
  KVTIER_STAT(silent, Gauge("1 if the node is left out of answers for its silence."));
  KVTIER_STAT(stats, None());
}

/// One of a master's own counters or gauges.
struct Figure {
  const char* name;
  uint64_t value;
  Metric metric;
};

struct MasterView {
  std::vector<Figure> figures;
  std::vector<NodeView> nodes;
  std::string problem;  ///< Why the nodes could not be listed.
  uint64_t shards_down = 0;
};

/// What a server shows: a pool's owner has the one, and a master the other.
struct Snapshot {
  std::optional<Stats> pool;
  std::optional<MasterView> master;
};

}  // namespace kvtier::telemetry
