#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

#include "base/thread.h"

namespace kvtier::cluster {

/// A thread that repeats a step until it is destroyed. The step returns how long to rest.
class Routine {
 public:
  using Rest = std::chrono::nanoseconds;
  using Step = std::function<Rest(const std::stop_token&)>;

  Routine(const char* name, Step step)
      : step_(std::move(step)), thread_(StartThread(name, [this, name] { Run(name); })) {}
  ~Routine() { stop_.request_stop(); }

  /// Ends the present rest, or the next.
  void Wake() {
    const std::scoped_lock lock(mutex_);
    woken_ = true;
    wake_.notify_one();
  }

 private:
  void Run(const char* name) {
    const std::stop_token stop = stop_.get_token();
    while (!stop.stop_requested()) {
      Rest rest = std::chrono::seconds(1);
      Survive(name, [&] { rest = step_(stop); });
      std::unique_lock lock(mutex_);
      wake_.wait_for(lock, stop, rest, [&] { return woken_; });
      woken_ = false;
    }
  }

  const Step step_;
  std::stop_source stop_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  bool woken_ = false;
  std::jthread thread_;
};

}  // namespace kvtier::cluster
