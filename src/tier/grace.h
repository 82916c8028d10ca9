#pragma once

#include <span>
#include <utility>

#include "base/clock.h"
#include "base/mapping.h"
#include "policy/eviction_policy.h"

namespace kvtier {

/// Keeps blocks from eviction for a while after a lookup, so that the get that follows finds them.
/// With a period of 0 it does nothing, and takes no memory. Not thread-safe.
class Grace {
 public:
  Grace() = default;
  Grace(std::chrono::nanoseconds period, Clock clock) : period_(period), clock_(std::move(clock)) {}

  [[nodiscard]] bool on() const { return period_ > period_.zero(); }
  [[nodiscard]] TimePoint now() const { return on() ? clock_() : TimePoint::max(); }

  void Grant(std::span<const Slot> slots) {
    if (!on()) return;
    const TimePoint until = clock_() + period_;
    for (const Slot slot : slots) {
      until_.Ensure(size_t{slot} + 1);
      until_[slot] = until;
    }
  }
  /// For a slot that now holds another block.
  void Forget(Slot slot) {
    if (slot < until_.size()) until_[slot] = {};
  }
  /// When a block's grace ends, which may be long ago.
  [[nodiscard]] TimePoint End(Slot slot) const {
    return slot < until_.size() ? until_[slot] : TimePoint();
  }
  [[nodiscard]] uint64_t MemoryBytes() const { return until_.bytes(); }

 private:
  std::chrono::nanoseconds period_{};
  Clock clock_;
  MappedArray<TimePoint> until_;
};

}  // namespace kvtier
