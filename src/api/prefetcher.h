#pragma once

#include <atomic>

#include "base/task_queue.h"
#include "pool/backend.h"

namespace kvtier {

/// Warms a backend's blocks in the background. Thread-safe.
class Prefetcher {
 public:
  explicit Prefetcher(Backend& backend) : backend_(backend) {}

  /// Drops the keys if too many are waiting.
  void Add(Keys keys);
  /// Drops everything but the step under way, which the destructor waits for.
  void Stop() { stopped_ = true; }

 private:
  Backend& backend_;
  std::atomic<bool> stopped_ = false;
  std::atomic<size_t> waiting_keys_ = 0;
  TaskQueue thread_{"kvtier-prefetch", 1};
};

}  // namespace kvtier
