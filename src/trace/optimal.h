#pragma once

#include <cstdint>
#include <vector>

#include "trace/workload.h"

namespace kvtier::trace {

/// A cache that knows the future, and gives up the block that is asked for last (Belady's rule).
/// For blocks of one size, no cache has more hits. Thread-safe.
class Optimal {
 public:
  explicit Optimal(const Workload& workload);

  [[nodiscard]] uint64_t Hits(uint64_t capacity_bytes) const;

 private:
  const Workload& workload_;
  /// For each reference in order of time, the next one that asks for its block.
  std::vector<uint32_t> next_;
  std::vector<BlockId> blocks_;
};

}  // namespace kvtier::trace
