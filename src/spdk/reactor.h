#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

struct spdk_thread;

namespace kvtier::spdk {

/// The end of something that SPDK reports through a callback.
class Completion {
 public:
  /// Call it once, on the reactor. `result` is 0 or a negated errno.
  void Finish(int result);
  /// The same, as SPDK's callbacks take it.
  static void Callback(int result, void* completion) {
    static_cast<Completion*>(completion)->Finish(result);
  }

 private:
  friend class Reactor;

  size_t* pending_ = nullptr;
  std::mutex mutex_;
  std::condition_variable finished_;
  bool done_ = false;
  int result_ = 0;
};

/// A thread on one core that polls SPDK without pause while a call is under way, and otherwise only
/// now and then. SPDK's own would keep the core busy, and take over the process's signals.
/// Thread-safe.
class Reactor {
 public:
  explicit Reactor(int core);
  Reactor(const Reactor&) = delete;
  Reactor& operator=(const Reactor&) = delete;
  ~Reactor() { Stop(); }

  /// A call that is under way, or comes later, never returns.
  void Stop();

  /// Runs `start` on the reactor, and waits until that, or a callback, has finished its argument.
  int Call(const std::function<void(Completion&)>& start);
  /// The same for a step that ends at once.
  int Run(const std::function<int()>& step);

  /// The reactor that makes an SPDK thread polls it. Calls run on its
  /// first.
  static int Adopt(spdk_thread* thread);

 private:
  struct Request {
    const std::function<void(Completion&)>* start;
    Completion* completion;
  };

  void Loop();

  std::vector<spdk_thread*> threads_;
  size_t pending_ = 0;

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::vector<Request> requests_;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace kvtier::spdk
