#pragma once

#include <atomic>
#include <cstdint>

namespace kvtier {

/// A statistic that any thread may raise. Raise it once a batch, not once a block.
class Counter {
 public:
  void Add(uint64_t amount = 1) {
    if (amount > 0) value_.fetch_add(amount, std::memory_order_relaxed);
  }
  [[nodiscard]] uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

}  // namespace kvtier
