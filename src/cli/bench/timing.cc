#include "cli/bench/timing.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <latch>
#include <thread>

#include "base/error.h"
#include "cli/bench/interrupt.h"

namespace kvtier::bench {

Result<double> TimeThreads(uint32_t threads, const std::function<Result<>(uint32_t)>& work) {
  std::vector<Clock::time_point> starts(threads);
  std::vector<Clock::time_point> ends(threads);
  std::vector<Result<>> results(threads);
  std::latch ready(threads);
  const auto run = [&](uint32_t thread) {
    ready.arrive_and_wait();
    starts[thread] = Clock::now();
    results[thread] = work(thread);
    ends[thread] = Clock::now();
  };
  {
    std::vector<std::jthread> others;
    try {
      while (others.size() + 1 < threads) others.emplace_back(run, others.size() + 1);
    } catch (const std::system_error& error) {
      ready.count_down(static_cast<ptrdiff_t>(threads - others.size()));  // Or the joins hang.
      return Fail(ErrorCode::kUnavailable, "cannot start {} threads: {}", threads, error.what());
    }
    run(0);
  }
  for (const Result<>& result : results) KVTIER_TRY(result);
  return std::chrono::duration<double>(std::ranges::max(ends) - std::ranges::min(starts)).count();
}

Result<double> TimeItems(uint32_t threads, uint64_t items,
                         const std::function<Result<>(uint64_t)>& work) {
  std::atomic<uint64_t> next{0};
  return TimeThreads(threads, [&](uint32_t) -> Result<> {
    for (uint64_t item = next++; item < items; item = next++) {
      KVTIER_TRY(CheckInterrupt());
      KVTIER_TRY(work(item));
    }
    return {};
  });
}

double Quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double rank = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(rank);
  const size_t above = std::min(below + 1, values.size() - 1);
  return std::lerp(values[below], values[above], rank - std::floor(rank));
}

}  // namespace kvtier::bench
