#pragma once

#include <atomic>
#include <memory>

#include "object/object_store.h"

namespace kvtier {

/// What is wrong with a store's blocks just now. Its log and its probes are spared, unless
/// `everything` is set.
struct StoreFaults {
  /// Calls wait, past any deadline, and then go through. A read has its bytes by then.
  std::atomic<bool> hold_reads = false;
  std::atomic<bool> hold_writes = false;
  std::atomic<bool> fail = false;
  std::atomic<bool> everything = false;
  std::atomic<int> held = 0;
  /// If set, the volume has this size, and holds nothing but what has been written here.
  std::atomic<uint64_t> volume_bytes = 0;
};

std::unique_ptr<ObjectStore> WithFaults(std::unique_ptr<ObjectStore> store,
                                        std::shared_ptr<StoreFaults> faults);

}  // namespace kvtier
