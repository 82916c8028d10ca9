#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "base/clock.h"
#include "kvtier/buffers.h"
#include "kvtier/config.h"

namespace kvtier {

/// What a block counts for in a deadline: its bytes, and something for the work around them.
constexpr uint64_t CostOf(uint64_t block_bytes) { return block_bytes + 16 * kKiB; }

inline uint64_t CostOf(const BufferList& buffers) {
  return buffers.bytes() + buffers.size() * CostOf(0);
}

/// When calls that start now must end.
class Deadlines {
 public:
  explicit Deadlines(const Timeouts& timeouts) : timeouts_(timeouts) {}

  [[nodiscard]] Deadline Call(uint64_t bytes = 0) const { return After(timeouts_.call_s, bytes); }
  [[nodiscard]] Deadline Flush(uint64_t bytes = 0) const { return After(timeouts_.flush_s, bytes); }
  [[nodiscard]] Deadline Remove(size_t keys) const { return Flush(keys * CostOf(0)); }

 private:
  [[nodiscard]] Deadline After(double base_s, uint64_t bytes) const {
    return Now() + Seconds(base_s + timeouts_.per_gb_s * static_cast<double>(bytes) / kGiB);
  }

  Timeouts timeouts_;
};

}  // namespace kvtier
