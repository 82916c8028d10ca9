#pragma once

#include <array>
#include <csignal>

#include "kvtier/status.h"

namespace kvtier::bench {

/// While one lives, the signals that would end the process only set a flag, so that the run can
/// unwind and remove its folders.
class InterruptScope {
 public:
  InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};
  std::array<struct sigaction, kSignals.size()> previous_{};
};

/// The signal that asked the run to stop, or 0.
int CaughtSignal();

/// Fails once a signal has been caught.
Result<> CheckInterrupt();

}  // namespace kvtier::bench
