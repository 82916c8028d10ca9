#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>

#include "base/clock.h"
#include "base/counter.h"
#include "kvtier/stats.h"

namespace kvtier {

/// Counts spans of time in Latency's buckets. Thread-safe.
class Histogram {
 public:
  /// Records its own lifetime, unless the histogram is null.
  class Timer {
   public:
    explicit Timer(Histogram* histogram)
        : histogram_(histogram), start_(histogram != nullptr ? Now() : TimePoint()) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() {
      if (histogram_ != nullptr) histogram_->Record(NanosecondsSince(start_));
    }

   private:
    Histogram* histogram_;
    TimePoint start_;
  };

  static uint64_t NanosecondsSince(TimePoint start) {
    return static_cast<uint64_t>((Now() - start) / std::chrono::nanoseconds(1));
  }

  void Record(uint64_t nanoseconds) {
    const uint64_t steps = (std::max<uint64_t>(nanoseconds, 1) - 1) / Latency::BoundNs(0);
    buckets_[std::min<size_t>(std::bit_width(steps), Latency::kBuckets - 1)].Add();
    total_ns_.Add(nanoseconds);
  }

  [[nodiscard]] Latency Read() const {
    Latency latency{.total_ns = total_ns_.value()};
    std::ranges::transform(buckets_, latency.buckets.begin(), &Counter::value);
    return latency;
  }

 private:
  std::array<Counter, Latency::kBuckets> buckets_;
  Counter total_ns_;
};

}  // namespace kvtier
