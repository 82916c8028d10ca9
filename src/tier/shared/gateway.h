#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "base/counter.h"
#include "kvtier/config.h"
#include "tier/circuit_breaker.h"
#include "tier/shared/errand.h"

namespace kvtier {

enum class Lane : uint8_t {
  kQuestions,  ///< Whether blocks are there. A lookup must not wait behind a large get.
  kReads,
  kWrites,
  kControl,  ///< Probes and the log, which run while the store is out of use too.
  kChores,
};

/// The way to an object store. No call outlasts its deadline, whatever the store does, and a store
/// that fails is taken out of use until Admit(). Thread-safe.
class Gateway {
 public:
  using Step = std::function<Result<>(size_t index, Errand&)>;

  /// A store that answers nothing for `stall` is taken to be down.
  Gateway(std::string name, std::unique_ptr<ObjectStore> store, uint32_t parallelism,
          BreakerConfig breaker, std::chrono::nanoseconds stall, Clock clock);
  Gateway(const Gateway&) = delete;
  Gateway& operator=(const Gateway&) = delete;
  /// Abandons the threads that are stuck in the store.
  ~Gateway();

  /// Runs `step` for each index below `count`, on other threads: see Errand. Gives the first
  /// failure, or kTimeout if some step did not end.
  Result<> Run(Lane lane, size_t count, Deadline deadline, Step step);

  /// One call of the store. `call` must own all that it uses.
  template <typename T>
  Result<T> Ask(Lane lane, Deadline deadline, std::function<Result<T>(ObjectStore&)> call) {
    T answer{};
    const auto step = [&answer, call = std::move(call)](size_t, Errand& errand) {
      return call(errand.store()).map([&](T value) {
        errand.WithCaller([&] { answer = std::move(value); });
      });
    };
    return Run(lane, 1, deadline, step).map([&] { return std::move(answer); });
  }
  Result<> Tell(Lane lane, Deadline deadline, std::function<Result<>(ObjectStore&)> call) {
    return Run(lane, 1, deadline,
               [call = std::move(call)](size_t, Errand& errand) { return call(errand.store()); });
  }

  [[nodiscard]] bool usable() const { return admitted_ && !breaker_.open(); }
  /// Whether too many errors or stalls keep it out for now, whatever a probe would say.
  [[nodiscard]] bool barred() const { return breaker_.open() || Now() < barred_until_.load(); }
  void Admit();
  void Exclude(const std::string& reason);
  /// Why it is not usable.
  [[nodiscard]] std::string Reason();
  [[nodiscard]] bool ever_admitted() const { return ever_admitted_; }
  /// Ends the calls under way, and fails later ones.
  void Stop();
  [[nodiscard]] bool stopped() const { return stopped_; }
  /// Gives back memory that has been idle since the last call.
  void Rest();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const ObjectStore& store() const { return *site_->store; }
  [[nodiscard]] uint64_t requests(Lane lane) const { return requests_[Index(lane)].value(); }
  [[nodiscard]] uint64_t failures() const { return failures_.value(); }

 private:
  static constexpr size_t kLanes = static_cast<size_t>(Lane::kChores) + 1;

  /// All that an abandoned step may use.
  struct Site {
    std::unique_ptr<ObjectStore> store;
    std::array<std::unique_ptr<Crew>, kLanes> crews{};
  };

  static size_t Index(Lane lane) { return static_cast<size_t>(lane); }
  [[nodiscard]] bool Serves(Lane lane) const {
    return !stopped_ && (lane == Lane::kControl || usable());
  }
  void NoteStall(const std::string& reason);

  const std::string name_;
  const std::chrono::nanoseconds stall_;
  const std::chrono::nanoseconds longest_bar_;
  std::shared_ptr<Site> site_;
  CircuitBreaker breaker_;
  std::atomic<bool> admitted_ = false;
  std::atomic<bool> ever_admitted_ = false;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::string reason_;
  std::chrono::nanoseconds bar_{};  // What the last stall earned.
  std::atomic<TimePoint> barred_until_ = TimePoint::min();
  std::array<Counter, kLanes> requests_;
  Counter failures_;
};

}  // namespace kvtier
