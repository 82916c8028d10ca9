#include "cli/bench/interrupt.h"

#include <atomic>

#include "base/error.h"

namespace kvtier::bench {
namespace {

std::atomic<int> caught_signal{0};

}  // namespace

InterruptScope::InterruptScope() {
  caught_signal = 0;
  struct sigaction action{};
  action.sa_handler = [](int signal) { caught_signal = signal; };
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &previous_[i]);
    // nohup ignores a signal so that the run outlasts it.
    if (previous_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &action, nullptr);
  }
}

InterruptScope::~InterruptScope() {
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
}

int CaughtSignal() { return caught_signal; }

Result<> CheckInterrupt() {
  if (caught_signal != 0) return Fail(ErrorCode::kClosed, "interrupted");
  return {};
}

}  // namespace kvtier::bench
