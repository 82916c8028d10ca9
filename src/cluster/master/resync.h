#pragma once

#include <span>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "cluster/coordinator.h"

namespace kvtier::cluster {

/// A resync is a series of calls, each of which may be repeated, so it can move between masters.
struct ResyncPart {
  uint64_t ticket = 0;  ///< Differs with each resync.
  bool first = false;
  bool last = false;
  uint64_t sequence = 0;
  std::span<const Holding> holdings;
};

/// Coordinator::Resync(), given `send`, which takes a ResyncPart and returns a Result<Receipt>.
template <typename Send>
Result<Receipt> ResyncInParts(uint64_t sequence, const Coordinator::Parts& parts, Send send) {
  for (ResyncPart part{.ticket = RandomId(), .first = true, .sequence = sequence};;
       part.first = false) {
    const std::optional<std::vector<Holding>> holdings = parts();
    part.last = !holdings;
    part.holdings = holdings ? std::span(*holdings) : std::span<const Holding>();
    Result<Receipt> receipt = send(part);
    if (!receipt || part.last || receipt->standing != Receipt::Standing::kInStep) return receipt;
  }
}

}  // namespace kvtier::cluster
