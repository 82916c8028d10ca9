#include "base/thread.h"

#include <pthread.h>
#include <sched.h>

#include <chrono>
#include <csignal>
#include <exception>
#include <memory>
#include <system_error>
#include <utility>

#include "base/log.h"

namespace kvtier {
namespace {

constexpr int kStartTries = 4;

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    // Faults stay deliverable, so that the host's crash reporter sees them.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::jthread StartThread(const char* name, std::function<void()> body) {
  const SignalsBlocked inherited_by_the_thread;
  // Shared, since a try that fails destroys its copy.
  const auto shared = std::make_shared<std::function<void()>>(std::move(body));
  // Linux can refuse a thread for a moment with no limit reached, as while another calls exec.
  for (int tries = 1;; ++tries) {
    try {
      return std::jthread([name, shared] {
        pthread_setname_np(pthread_self(), name);
        Survive(name, std::exchange(*shared, nullptr));
      });
    } catch (const std::system_error&) {
      if (tries == kStartTries) throw;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

bool Survive(const char* what, const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const std::exception& error) {
    Log(LogLevel::kError, "{} failed: {}", what, error.what());
    return false;
  }
}

uint32_t UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return std::thread::hardware_concurrency();
  return static_cast<uint32_t>(CPU_COUNT(&cores));
}

}  // namespace kvtier
