#include "base/task_queue.h"

#include <utility>

#include "base/thread.h"

namespace kvtier {

TaskQueue::~TaskQueue() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  threads_.clear();
}

bool TaskQueue::Post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (tasks_.size() >= idle_ && threads_.size() < max_threads_) {
    Survive("starting a thread", [&] {
      threads_.reserve(max_threads_);
      threads_.push_back(StartThread(name_, [this] { Work(); }));
    });
    if (threads_.empty()) return false;
  }
  tasks_.push_back(std::move(task));
  posted_.notify_one();
  return true;
}

void TaskQueue::Widen(size_t limit) {
  const std::scoped_lock lock(mutex_);
  if (max_threads_ < limit) ++max_threads_;
}

void TaskQueue::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    posted_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    --idle_;
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    Survive(name_, task);
    task = nullptr;
    lock.lock();
  }
}

}  // namespace kvtier
