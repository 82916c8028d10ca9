#include "cli/serve.h"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "host/open_pool.h"
#include "host/owner.h"

namespace kvtier {
namespace {

/// An owner that is leaving, or a client that is looking, may have a lock for a moment.
constexpr auto kElectionPatience = std::chrono::seconds(1);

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

void Say(std::string_view words) {
  // Nobody need be listening.
  (void)std::fputs(fmt::format("kvtier: {}\n", words).c_str(), stdout);
  (void)std::fflush(stdout);
}

/// Each client has a connection for each of its concurrent calls.
void RaiseDescriptorLimit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

/// The engines' config, less what keeps an engine from owning the pool.
Result<Config> LoadOwnersConfig(const std::string& file) {
  Result<Config> config = file.empty() ? LoadConfig() : LoadConfig(file);
  KVTIER_TRY(config);
  config->host.attach_only = config->host.auto_start = false;
  if (!ValidateConfig(*config)) {
    return Fail(ErrorCode::kConfig,
                "this config only joins another's pool; give the one with its storage and tenants");
  }
  if (IsPrivate(*config)) {
    return Fail(ErrorCode::kConfig,
                "no process could find a pool that has only memory; set host.socket");
  }
  return config;
}

/// Returns why it stopped.
const char* Run(Reception& reception, std::optional<double> idle_exit_s, const StopSignals& stop) {
  TimePoint last_used = Now();
  for (uint64_t guests_seen = 0; !stop.Came();) {
    const uint64_t guests = reception.guests_ever();
    if (std::exchange(guests_seen, guests) != guests || reception.guests() > 0) last_used = Now();
    if (idle_exit_s && reception.guests() == 0 && Now() - last_used >= Seconds(*idle_exit_s))
      return "idle";
  }
  return "asked to";
}

}  // namespace

Result<> Serve(const ServeOptions& options) {
  const Result<Config> config = LoadOwnersConfig(options.config_file);
  KVTIER_TRY(config);
  if (options.detach && daemon(/*nochdir=*/0, /*noclose=*/1) != 0)
    return FailErrno("start", "a daemon");
  const StopSignals stop;
  (void)std::signal(SIGPIPE, SIG_IGN);
  RaiseDescriptorLimit();

  std::shared_ptr<Owner> owner;
  for (const Deadline patience = Now() + kElectionPatience; !owner;) {
    auto acquired = Owner::Acquire(*config);
    KVTIER_TRY(acquired);
    owner = *std::move(acquired);
    if (!owner && stop.Came()) return {};
    if (!owner && !options.wait && Now() >= patience) {
      return Fail(ErrorCode::kUnavailable,
                  "another process owns the pool at {}; use --wait to take over when it goes",
                  MeetingPlaces(*config).at(0).native());
    }
  }
  if (!owner->shared())
    return Fail(ErrorCode::kUnavailable, "there is no directory to listen in; set host.socket");
  Say(fmt::format("process {} is serving at {}", getpid(), MeetingPlaces(*config).at(0).native()));
  Say(fmt::format("stopping, since {}", Run(owner->reception(), config->host.idle_exit_s, stop)));
  return owner->Flush();
}

}  // namespace kvtier
