#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace kvtier {

/// Long enough to bridge the gap between two calls of a loop in Python.
inline constexpr auto kWorkerSpin = std::chrono::microseconds(100);

/// Spreads loops over persistent threads. Thread-safe. The caller always works on its own loop, so
/// a busy pool costs parallelism and never a wait for someone else's work.
class WorkerPool {
 public:
  /// `threads` counts the caller. Idle workers spin for `spin` before they sleep, since waking one
  /// takes as long as copying a batch of small blocks.
  WorkerPool(const char* name, uint32_t threads, std::chrono::microseconds spin);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  /// Calls `task` with each index below `count`, and returns when all have returned.
  /// Rethrows an exception from any of them.
  void ParallelFor(size_t count, const std::function<void(size_t)>& task);

  /// Says that a loop is about to come, so that the workers wake, or stay awake, meanwhile.
  void Rouse();

  [[nodiscard]] uint32_t threads() const { return static_cast<uint32_t>(workers_.size()) + 1; }

 private:
  static constexpr size_t kMaxLoops = 32;

  struct alignas(64) Loop {
    const std::function<void(size_t)>* task = nullptr;
    size_t count = 0;
    std::atomic<size_t> next = 0;
    std::atomic<uint32_t> helpers = 0;
    std::exception_ptr error;  // Guarded by mutex_ until the helpers have left.
  };

  void Work();
  void RunTasks(size_t index);
  void Wake(std::condition_variable& sleepers, const std::atomic<uint32_t>& count);
  template <typename Condition>
  void Await(std::condition_variable& sleepers, std::atomic<uint32_t>& count, Condition done);

  const std::chrono::microseconds spin_;
  std::array<Loop, kMaxLoops> loops_;
  alignas(64) std::atomic<uint32_t> taken_ = 0;  // A bit for each loop that has a caller.
  alignas(64) std::atomic<uint32_t> open_ = 0;   // A bit for each loop with tasks left.
  std::atomic<uint32_t> rousings_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<uint32_t> sleeping_workers_ = 0;
  std::atomic<uint32_t> sleeping_callers_ = 0;
  std::mutex mutex_;
  std::condition_variable opened_;
  std::condition_variable left_;
  std::vector<std::jthread> workers_;
};

}  // namespace kvtier
