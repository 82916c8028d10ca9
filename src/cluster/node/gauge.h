#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "cluster/coordinator.h"
#include "pool/pool.h"

namespace kvtier::cluster {

/// How much a node can hold, and holds. Thread-safe.
class Gauge {
 public:
  /// `config` must outlive it.
  Gauge(Pool& pool, const Config& config);

  /// Asks the drives for their free space, which may take a moment.
  void MeasureDrives();
  /// All but the metrics.
  [[nodiscard]] Load Read() const;
  void SetDraining(bool draining) { draining_ = draining; }
  [[nodiscard]] bool draining() const { return draining_; }

 private:
  /// A tier whose blocks are not all copied to a drive below.
  struct Part {
    Tier* tier;
    const TierConfig* config;
  };

  std::vector<Part> parts_;
  /// For each part, the most that its drives have space for.
  std::vector<std::atomic<uint64_t>> limits_;
  WriteBehind* const queue_;
  std::atomic<bool> draining_ = false;
};

}  // namespace kvtier::cluster
