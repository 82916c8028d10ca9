#include "trace/engines.h"

#include <deque>
#include <utility>

#include "base/error.h"
#include "trace/player.h"
#include "trace/tiers.h"

namespace kvtier::trace {

Result<uint64_t> PassThroughEngines(Workload& workload, uint32_t nodes, uint64_t cache_bytes,
                                    Routing routing) {
  if (!workload.has_requests()) {
    return Fail(
        ErrorCode::kInvalidArgument,
        "--engine-cache is for traces of requests; {} was recorded below the engine's cache",
        workload.name);
  }
  Config config = PlainTiers(cache_bytes, 0);
  config.eviction_policy = Eviction::kPrefixAwareLru;
  std::deque<Player> engines;
  while (engines.size() < nodes) {
    auto testbed = Testbed::Open(workload, config, /*payloads=*/false, /*settles=*/true);
    KVTIER_TRY(testbed);
    engines.emplace_back(workload, *std::move(testbed));
  }
  std::vector<uint32_t> last_node(workload.sizes.size(), nodes);
  uint32_t turn = 0;
  uint64_t cut = 0;
  for (Step& step : workload.steps) {
    const Blocks blocks = workload.BlocksOf(step);
    size_t known = 0;
    while (known < blocks.size() && last_node[blocks[known]] != nodes) ++known;
    const bool follows = routing == Routing::kPrefix && 2 * known > blocks.size();
    const uint32_t node = follows ? last_node[blocks[known - 1]] : turn++ % nodes;
    for (const BlockId block : blocks) last_node[block] = node;

    const auto run = static_cast<uint32_t>(engines[node].Play(step));
    if (run > 0) step.parent = blocks[run - 1];
    step.amount -= workload.TokensIn(step, run);
    step.first += run;
    step.count -= run;
    cut += run;
  }
  return cut;
}

}  // namespace kvtier::trace
