#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/task_queue.h"
#include "kvtier/store.h"

namespace kvtier {

/// A copy of a call's keys, for a request that outlives the call.
class OwnedKeys {
 public:
  explicit OwnedKeys(Keys keys);
  OwnedKeys(const OwnedKeys&) = delete;
  OwnedKeys& operator=(const OwnedKeys&) = delete;

  [[nodiscard]] Keys keys() const { return views_; }

 private:
  std::string bytes_;
  std::vector<std::string_view> views_;
};

/// The submitted requests of one store: it runs them, and keeps their outcomes until they are
/// handed back. Thread-safe.
class Requests {
 public:
  using Work = std::function<void(Completion&)>;

  Requests();
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;
  /// Finishes every request.
  ~Requests();

  /// Runs `work`, which has `keys` keys and moves `bytes`, on a thread. Past its deadline it must
  /// end at once. Work with no deadline cannot block, and is done now, so that it never queues
  /// behind transfers.
  Result<Ticket> Submit(size_t keys, uint64_t bytes, std::optional<Deadline> deadline, Work work);
  /// What the requests that have not finished will move.
  [[nodiscard]] uint64_t bytes_ahead() const { return bytes_ahead_; }

  std::vector<Completion> Poll(std::chrono::nanoseconds timeout);
  Result<Completion> Wait(Ticket ticket);
  Result<int> EventFd();

  /// Ends the waits of Poll(), now and from now on.
  void Interrupt();

 private:
  struct Request {
    size_t keys;
    uint64_t bytes;
    Deadline deadline;
    Work work;
  };

  /// Runs a request, unless another thread has taken it.
  void Run(Ticket ticket);
  /// Ends the requests whose deadlines pass while every thread is held by a drive.
  void ExpireUnstarted();
  /// Makes the eventfd readable exactly while `unclaimed_` has something.
  void UpdateEvent();

  std::mutex mutex_;
  std::condition_variable finished_;
  Ticket next_ticket_ = 1;
  std::map<Ticket, Request> unstarted_;
  bool watching_ = false;
  std::condition_variable closing_;
  std::set<Ticket> running_;
  std::map<Ticket, Completion> unclaimed_;
  /// The requests that a Wait() is waiting for, with where each one's outcome goes.
  std::map<Ticket, Completion*> awaited_;
  bool interrupted_ = false;
  Descriptor event_;
  bool event_set_ = false;
  std::atomic<uint64_t> bytes_ahead_ = 0;
  TaskQueue threads_;
  TaskQueue watcher_{"kvtier-deadline", 1};
};

}  // namespace kvtier
