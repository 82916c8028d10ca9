#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "base/task_queue.h"
#include "object/object_store.h"
#include "tier/shared/staging.h"

namespace kvtier {

/// Threads for one kind of work on a store, and their memory.
struct Crew {
  Crew(ObjectStore& its_store, const char* name, size_t max_threads)
      : store(its_store), threads(name, max_threads) {}

  ObjectStore& store;
  Staging staging;
  std::atomic<TimePoint> last_success{};
  TaskQueue threads;
};

/// The steps that one call gives to a crew. The caller may leave while some still run, so a step
/// touches what is the caller's, or the tier's, only inside WithCaller(). Thread-safe.
class Errand : public std::enable_shared_from_this<Errand> {
 public:
  /// It fails only if the store did.
  using Step = std::function<Result<>(Errand&)>;

  struct Tally {
    uint64_t steps = 0;  ///< Those that have ended.
    uint64_t failures = 0;
    bool finished = false;
    Result<> outcome;  ///< The first failure.
  };

  Errand(Crew& crew, Deadline deadline) : crew_(crew), deadline_(deadline) {}

  /// For the caller, or a step that is inside WithCaller().
  void Add(Step step);

  /// Runs `work`, which must not wait for the store, unless the caller has left.
  template <typename Work>
  bool WithCaller(Work work) {
    if (!attended_) return false;
    const std::shared_lock lock(gate_);
    if (!attended_) return false;
    work();
    return true;
  }
  /// False once the caller wants to leave. Long work inside WithCaller() should then stop.
  [[nodiscard]] bool attended() const { return attended_; }

  /// Whether every step has ended by then.
  bool Await(Deadline until);
  /// After it, no step is inside WithCaller(), and none begins.
  Tally Leave();

  [[nodiscard]] ObjectStore& store() const { return crew_.store; }
  [[nodiscard]] Staging& staging() const { return crew_.staging; }
  [[nodiscard]] Deadline deadline() const { return deadline_; }

 private:
  void End(const Result<>& outcome);

  Crew& crew_;
  const Deadline deadline_;
  std::shared_mutex gate_;
  std::atomic<bool> attended_ = true;
  std::mutex mutex_;
  std::condition_variable ended_;
  uint64_t added_ = 0;
  Tally tally_;
};

}  // namespace kvtier
