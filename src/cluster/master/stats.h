#pragma once

#include <cstdint>

namespace kvtier::cluster {

struct MasterStats {
  // The state, which several masters may share, as the reaper last saw it.
  bool healthy = false;  ///< Whether the registry can be reached.
  uint64_t shards_down = 0;
  uint64_t nodes = 0;
  uint64_t silent_nodes = 0;  ///< Those of `nodes` that are left out of answers.
  uint64_t engines = 0;       ///< Registered ids that have no storage.
  uint64_t locations = 0;     ///< With engines' own, and those that are yet to be swept.

  // This master's work since it started.
  uint64_t joins = 0;
  uint64_t leaves = 0;
  uint64_t expiries = 0;
  uint64_t reports = 0;
  uint64_t gaps = 0;
  uint64_t resyncs = 0;
  uint64_t changes = 0;  ///< Locations written or erased, by nodes and by engines.
  uint64_t lookups = 0;  ///< Calls.
  uint64_t keys_asked = 0;
  uint64_t keys_found = 0;
  uint64_t blocks_routed = 0;
  uint64_t removals = 0;
  uint64_t router_keys = 0;  ///< In routers' matches.
  uint64_t sweeps = 0;
  uint64_t calls = 0;          ///< Over the network, like the next two.
  uint64_t calls_refused = 0;  ///< For their token or their version.
  uint64_t calls_failed = 0;
};

}  // namespace kvtier::cluster
