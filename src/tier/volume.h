#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/counter.h"
#include "base/task_queue.h"
#include "device/device.h"
#include "device/label.h"
#include "tier/circuit_breaker.h"
#include "tier/manifest.h"

namespace kvtier {

/// One device of a tier. A block and its header lie wholly on one volume, so a failed drive takes
/// only its own blocks with it.
struct Volume {
  static constexpr size_t kIoThreads = 32;

  Volume(const std::string& its_name, std::shared_ptr<Device> its_device,
         std::unique_ptr<Manifest> its_manifest, BreakerConfig config, Clock clock)
      : name(its_name),
        device(std::move(its_device)),
        manifest(std::move(its_manifest)),
        breaker(its_name, config, std::move(clock)) {}

  const std::string name;
  const std::shared_ptr<Device> device;
  /// Null unless the device is a whole drive. It is set before the tier is made.
  std::shared_ptr<Label> label;
  /// Null in memory. Only the volume's Keeper uses it.
  const std::unique_ptr<Manifest> manifest;
  CircuitBreaker breaker;
  /// Failed syncs that cost blocks. The kernel reports each failure to one caller only.
  Counter lost_syncs;
  TaskQueue io_threads{"kvtier-io", kIoThreads};

  /// Held while storage is taken from or returned to the system. Taken before the tier's lock.
  std::mutex resize_mutex;
  /// Whether addresses that count as unbacked may still hold storage from an earlier run.
  bool has_leftovers = true;
};

using Volumes = std::vector<std::unique_ptr<Volume>>;

/// A bit for each volume whose breaker is closed.
inline uint64_t UsableMask(const Volumes& volumes) {
  uint64_t mask = 0;
  for (size_t i = 0; i < volumes.size(); ++i) {
    if (!volumes[i]->breaker.open()) mask |= uint64_t{1} << i;
  }
  return mask;
}

inline bool HasBit(uint64_t mask, uint64_t volume) { return (mask >> volume & 1) != 0; }

}  // namespace kvtier
