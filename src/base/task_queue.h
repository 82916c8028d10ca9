#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace kvtier {

/// Runs tasks that may block, in order of arrival, on threads that it starts as they are needed.
/// Its users bound what they post. Thread-safe. The destructor finishes every task.
class TaskQueue {
 public:
  TaskQueue(const char* name, size_t max_threads) : name_(name), max_threads_(max_threads) {}
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  ~TaskQueue();

  /// False if there is no thread and none can be started.
  [[nodiscard]] bool Post(std::function<void()> task);

  /// Allows one more thread, up to `limit`.
  void Widen(size_t limit);

 private:
  void Work();

  const char* name_;
  size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  size_t idle_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace kvtier
