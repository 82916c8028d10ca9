#include "tier/circuit_breaker.h"

#include "base/error.h"
#include "base/log.h"

namespace kvtier {
namespace {

constexpr auto kWindow = std::chrono::seconds(10);
constexpr auto kSuspicion = std::chrono::seconds(1);
/// A few bad sectors are not a failed drive.
constexpr uint64_t kMinFailures = 16;

}  // namespace

void CircuitBreaker::Record(uint64_t transfers, uint64_t failures, int last_errno) {
  Record(transfers, failures, failures > 0 ? ErrnoText(last_errno) : "");
}

void CircuitBreaker::Record(uint64_t transfers, uint64_t failures, std::string_view cause) {
  const TimePoint now = clock_();
  {
    const std::scoped_lock lock(mutex_);
    if (now >= window_end_) {
      window_end_ = now + kWindow;
      transfers_ = failures_ = 0;
    }
    transfers_ += transfers;
    failures_ += failures;
    if (failures == 0) return;
    cause_ = cause;
    suspect_until_ = now + kSuspicion;
    const double rate = static_cast<double>(failures_) / static_cast<double>(transfers_);
    if (failures_ < kMinFailures || rate <= config_.error_rate) return;
    open_until_ = now + Seconds(config_.open_s);
    transfers_ = failures_ = 0;
  }
  Warn("{}; skipping it for {} s", Reason(), config_.open_s);
}

void CircuitBreaker::BeginStall() {
  if (stalls_++ == 0) Warn("{}; skipping it until it does", Reason());
}

std::string CircuitBreaker::Reason() const {
  if (stalled()) return fmt::format("{} does not answer", device_);
  const std::scoped_lock lock(mutex_);
  return fmt::format("{} is failing ({})", device_, cause_);
}

}  // namespace kvtier
