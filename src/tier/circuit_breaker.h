#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

#include "base/clock.h"
#include "kvtier/config.h"

namespace kvtier {

/// Takes a failing or stalled device out of use, and lets it back in by itself. Thread-safe.
class CircuitBreaker {
 public:
  CircuitBreaker(std::string device, BreakerConfig config, Clock clock)
      : device_(std::move(device)), config_(config), clock_(std::move(clock)) {}

  void Record(uint64_t transfers, uint64_t failures, int last_errno);
  void Record(uint64_t transfers, uint64_t failures, std::string_view cause);
  /// The device is out for as long as any transfer is stalled.
  void BeginStall();
  void EndStall() { --stalls_; }

  [[nodiscard]] bool stalled() const { return stalls_ > 0; }
  [[nodiscard]] bool open() const { return stalled() || Before(open_until_); }
  /// Whether a transfer failed just now, so that new writes had better go elsewhere.
  [[nodiscard]] bool suspect() const { return Before(suspect_until_); }
  /// Why it is open.
  [[nodiscard]] std::string Reason() const;

 private:
  [[nodiscard]] bool Before(TimePoint until) const {
    return until != TimePoint() && clock_() < until;
  }

  const std::string device_;
  const BreakerConfig config_;
  const Clock clock_;
  std::atomic<uint32_t> stalls_ = 0;
  std::atomic<TimePoint> open_until_{};
  std::atomic<TimePoint> suspect_until_{};
  mutable std::mutex mutex_;
  std::string cause_;
  TimePoint window_end_;
  uint64_t transfers_ = 0;
  uint64_t failures_ = 0;
};

}  // namespace kvtier
