#pragma once

#include <memory>
#include <vector>

#include "host/open_shared.h"

namespace kvtier::admin {

/// The config's enabled tiers that keep objects.
std::vector<const TierConfig*> SharedTiersOf(const Config& config);

/// A shared tier outside any pool. It evicts nothing, and other hosts do not wait for it.
class SharedVisit {
 public:
  /// Starts the store's own probe.
  SharedVisit(const TierConfig& tier, const Config& config) : draft_(tier, config, {}, {}) {}

  /// Waits for the probe. It comes before the rest.
  Result<> Await();
  ObjectTier& tier() { return *slot_.shared; }  // NOLINT(*-member-function-const)
  /// The blocks of the generations that neither the tier's log nor `known` says were cleared.
  Result<std::vector<Sighting>> List(Generations known);

 private:
  SharedDraft draft_;
  TierSlot slot_;
};

}  // namespace kvtier::admin
