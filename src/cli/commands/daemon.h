#pragma once

#include <fmt/core.h>
#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "cluster/rdma/environment.h"

// What the subcommands that run until they are stopped share.

namespace kvtier {

/// Takes the signals that ask a daemon to stop.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  /// Waits a little for one.
  [[nodiscard]] bool Came() const {
    const timespec pause{0, std::chrono::nanoseconds(std::chrono::milliseconds(50)).count()};
    return sigtimedwait(&signals_, nullptr, &pause) > 0;
  }

 private:
  sigset_t signals_{};
};

inline void Say(std::string_view words) {
  // Nobody need be listening.
  (void)std::fputs(fmt::format("kvtier: {}\n", words).c_str(), stdout);
  (void)std::fflush(stdout);
}

/// `url` is empty if there is none yet.
inline void SayDashboard(std::string_view url) {
  if (!url.empty()) Say(fmt::format("the dashboard is at {}", url));
}

inline void PrepareToServe() {
  cluster::PrepareForUcx();
  (void)std::signal(SIGPIPE, SIG_IGN);
  // Each client has a connection for each of its concurrent calls.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

}  // namespace kvtier
