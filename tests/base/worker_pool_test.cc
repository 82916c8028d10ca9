#include "base/worker_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <latch>
#include <stdexcept>

namespace kvtier {
namespace {

TEST(WorkerPool, RunsEachTaskOnceForMoreCallersThanItHasLoops) {
  WorkerPool pool("test", 4, std::chrono::microseconds(5));
  std::vector<std::jthread> callers(40);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (size_t count = 0; count < 60; ++count) {
        std::vector<int> runs(count);
        pool.ParallelFor(count, [&](size_t i) { ++runs[i]; });
        ASSERT_THAT(runs, testing::Each(1));
      }
    });
  }
}

TEST(WorkerPool, WakesEverySleepingWorker) {
  WorkerPool pool("test", 3, {});
  for (int round = 0; round < 200; ++round) {
    std::latch all_at_once(3);
    pool.ParallelFor(3, [&](size_t) { all_at_once.arrive_and_wait(); });
    ASSERT_TRUE(all_at_once.try_wait());
  }
}

TEST(WorkerPool, PassesAnExceptionToTheCallerAndCarriesOn) {
  WorkerPool pool("test", 3, {});
  EXPECT_THROW(pool.ParallelFor(50, [](size_t) { throw std::bad_alloc(); }), std::bad_alloc);
  std::atomic<size_t> sum = 0;
  pool.ParallelFor(5, [&](size_t i) { sum += i; });
  EXPECT_EQ(sum, 10);
}

}  // namespace
}  // namespace kvtier
