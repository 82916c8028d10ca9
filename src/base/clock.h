#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

namespace kvtier {

using TimePoint = std::chrono::steady_clock::time_point;
using Deadline = TimePoint;
/// Passed to whatever measures long spans of time, so that tests can move it.
using Clock = std::function<TimePoint()>;

inline TimePoint Now() { return std::chrono::steady_clock::now(); }

/// Saturates at about thirty years, so that adding the result to a time cannot overflow.
inline std::chrono::nanoseconds Seconds(double seconds) {
  return std::chrono::nanoseconds(static_cast<int64_t>(std::clamp(seconds, 0.0, 1e9) * 1e9));
}

/// Nanoseconds since 1970. It starts counters that must not repeat after their state is lost.
inline uint64_t WallNanoseconds() {
  return static_cast<uint64_t>(std::chrono::system_clock::now().time_since_epoch() /
                               std::chrono::nanoseconds(1));
}

/// Paces the retries of something that another thread will soon make possible.
class Backoff {
 public:
  /// Sleeps a little longer each time. False, at once, if the deadline has passed.
  bool Wait(Deadline deadline) {
    if (Now() >= deadline) return false;
    std::this_thread::sleep_for(pause_);
    pause_ = std::min(pause_ * 2, std::chrono::microseconds(2000));
    return true;
  }

 private:
  std::chrono::microseconds pause_{20};
};

/// A lock that is empty if the deadline came first. GCC 12's ThreadSanitizer cannot follow
/// std::timed_mutex.
inline std::unique_lock<std::mutex> LockBy(std::mutex& mutex, Deadline deadline) {
  std::unique_lock lock(mutex, std::try_to_lock);
  for (Backoff backoff; !lock && backoff.Wait(deadline);) (void)lock.try_lock();
  return lock;
}

}  // namespace kvtier
