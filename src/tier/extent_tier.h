#pragma once

#include <memory>

#include "base/worker_pool.h"
#include "kvtier/config.h"
#include "tier/recovery.h"
#include "tier/tier.h"
#include "tier/volume.h"

namespace kvtier {

struct ExtentTierOptions {
  TierConfig config;
  /// One mapped device, or any number that have manifests.
  Volumes volumes;
  PolicyFactory policy;
  std::vector<Quota> quotas;
  Grace grace;
  std::shared_ptr<WorkerPool> workers;
  /// See DiskPath and TransferEngine.
  bool page_cache = false;
  std::chrono::nanoseconds stall{};
  ScopeFilter is_current;
  /// For the write budget.
  Clock clock = Now;
};

/// A tier that is an allocator, an index and a policy over byte-addressed devices.
std::unique_ptr<Tier> MakeExtentTier(ExtentTierOptions options);

}  // namespace kvtier
