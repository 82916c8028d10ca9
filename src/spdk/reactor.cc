#include "spdk/reactor.h"

#include <pthread.h>
#include <sched.h>
#include <spdk/thread.h>

#include <chrono>
#include <csignal>

namespace kvtier::spdk {
namespace {

/// Often enough for SPDK's timers, such as a controller's keep-alive.
constexpr auto kIdlePoll = std::chrono::milliseconds(5);

thread_local Reactor* this_reactor = nullptr;

}  // namespace

void Completion::Finish(int result) {
  --*pending_;
  const std::scoped_lock lock(mutex_);
  result_ = result;
  done_ = true;
  finished_.notify_one();  // Under the lock, since the waiter then destroys this.
}

Reactor::Reactor(int core)
    : thread_([this, core] {
        pthread_setname_np(pthread_self(), "kvtier-reactor");
        cpu_set_t only{};
        CPU_SET(core, &only);
        pthread_setaffinity_np(pthread_self(), sizeof(only), &only);
        // DPDK learns by this signal that a huge page cannot be had.
        sigset_t bus_error{};
        sigaddset(&bus_error, SIGBUS);
        pthread_sigmask(SIG_UNBLOCK, &bus_error, nullptr);
        this_reactor = this;
        Loop();
      }) {}

void Reactor::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  wanted_.notify_one();
  if (thread_.joinable()) thread_.join();
}

int Reactor::Call(const std::function<void(Completion&)>& start) {
  Completion completion;
  completion.pending_ = &pending_;
  {
    const std::scoped_lock lock(mutex_);
    requests_.push_back({&start, &completion});
  }
  wanted_.notify_one();
  std::unique_lock lock(completion.mutex_);
  completion.finished_.wait(lock, [&] { return completion.done_; });
  return completion.result_;
}

int Reactor::Run(const std::function<int()>& step) {
  return Call([&](Completion& completion) { completion.Finish(step()); });
}

int Reactor::Adopt(spdk_thread* thread) {
  if (this_reactor == nullptr) return -EINVAL;
  this_reactor->threads_.push_back(thread);
  return 0;
}

void Reactor::Loop() {
  std::vector<Request> taken;
  for (bool worked = false;; taken.clear()) {
    {
      std::unique_lock lock(mutex_);
      if (pending_ == 0 && !worked)
        wanted_.wait_for(lock, kIdlePoll, [&] { return stopping_ || !requests_.empty(); });
      if (stopping_) return;
      taken.swap(requests_);
    }
    for (const auto& [start, completion] : taken) {
      ++pending_;
      if (!threads_.empty()) spdk_set_thread(threads_.front());
      (*start)(*completion);
    }
    worked = false;
    // NOLINTNEXTLINE(modernize-loop-convert): polling can add a thread.
    for (size_t i = 0; i < threads_.size(); ++i) worked |= spdk_thread_poll(threads_[i], 0, 0) > 0;
    // The threads that copy may have no other core.
    if (!worked && pending_ > 0) std::this_thread::yield();
  }
}

}  // namespace kvtier::spdk
