#include "base/worker_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/clock.h"
#include "base/thread.h"

namespace kvtier {
namespace {

void RelaxCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

}  // namespace

WorkerPool::WorkerPool(const char* name, uint32_t threads, std::chrono::microseconds spin)
    : spin_(spin) {
  Survive("starting a worker", [&] {
    workers_.reserve(threads);
    while (workers_.size() + 1 < threads) workers_.push_back(StartThread(name, [this] { Work(); }));
  });
}

WorkerPool::~WorkerPool() {
  stopping_ = true;
  Wake(opened_, sleeping_workers_);
}

// A sleeper raises its count and then checks its condition; a waker changes the condition and then
// reads the count. One of them sees the other, and the mutex closes the gap before the sleep.
template <typename Condition>
void WorkerPool::Await(std::condition_variable& sleepers, std::atomic<uint32_t>& count,
                       Condition done) {
  if (done()) return;
  for (const TimePoint until = Now() + spin_; Now() < until; RelaxCpu()) {
    if (done()) return;
  }
  std::unique_lock lock(mutex_);
  ++count;
  sleepers.wait(lock, done);
  --count;
}

void WorkerPool::Wake(std::condition_variable& sleepers, const std::atomic<uint32_t>& count) {
  if (count == 0) return;
  {
    const std::scoped_lock lock(mutex_);
  }
  sleepers.notify_all();
}

void WorkerPool::Rouse() {
  if (static_cast<uint32_t>(std::popcount(taken_.load())) + 1 >= threads()) return;
  ++rousings_;
  Wake(opened_, sleeping_workers_);
}

void WorkerPool::ParallelFor(size_t count, const std::function<void(size_t)>& task) {
  uint32_t taken = taken_;
  size_t index = 0;
  do {
    if (count <= 1 || workers_.empty() || taken == UINT32_MAX) {
      for (size_t i = 0; i < count; ++i) task(i);
      return;
    }
    index = static_cast<size_t>(std::countr_one(taken));
  } while (!taken_.compare_exchange_weak(taken, taken | 1U << index));

  Loop& loop = loops_[index];
  loop.task = &task;
  loop.count = count;
  loop.next = 0;
  // With as many callers as threads, every core is copying already.
  if (static_cast<uint32_t>(std::popcount(taken)) + 1 < threads()) {
    open_ |= 1U << index;
    Wake(opened_, sleeping_workers_);
  }
  RunTasks(index);
  Await(left_, sleeping_callers_, [&] { return loop.helpers == 0; });
  const std::exception_ptr error = std::exchange(loop.error, nullptr);
  taken_ &= ~(1U << index);
  if (error) std::rethrow_exception(error);
}

void WorkerPool::RunTasks(size_t index) {
  Loop& loop = loops_[index];
  try {
    for (size_t i = loop.next++; i < loop.count; i = loop.next++) (*loop.task)(i);
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    loop.error = std::current_exception();
  }
  open_ &= ~(1U << index);
}

// A helper announces itself and then checks that the loop is still open. The caller closes the loop
// and then waits for announced helpers. So no helper touches a loop that its caller has left.
void WorkerPool::Work() {
  while (!stopping_) {
    const uint32_t rousings = rousings_;
    Await(opened_, sleeping_workers_,
          [&] { return open_ != 0 || rousings_ != rousings || stopping_; });
    const uint32_t open = open_;
    if (open == 0) continue;
    const auto index = static_cast<size_t>(std::countr_zero(open));
    ++loops_[index].helpers;
    if ((open_ & 1U << index) != 0) RunTasks(index);
    if (--loops_[index].helpers == 0) Wake(left_, sleeping_callers_);
  }
}

}  // namespace kvtier
