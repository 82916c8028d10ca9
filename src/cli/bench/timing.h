#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

#include "kvtier/status.h"

namespace kvtier::bench {

using Clock = std::chrono::steady_clock;

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Runs `work(thread)` on `threads` threads at once, this one among them, and returns the seconds
/// from the first start to the last finish. Creating the threads is not counted.
Result<double> TimeThreads(uint32_t threads, const std::function<Result<>(uint32_t)>& work);

/// The same for `items` jobs that go to whichever thread is free. A signal stops it.
Result<double> TimeItems(uint32_t threads, uint64_t items,
                         const std::function<Result<>(uint64_t)>& work);

/// Interpolates between neighbours. `values` must not be empty.
double Quantile(std::vector<double> values, double share);

inline double Median(const std::vector<double>& values) { return Quantile(values, 0.5); }

}  // namespace kvtier::bench
