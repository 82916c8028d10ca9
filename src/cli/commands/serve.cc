#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "base/token.h"
#include "cli/commands/commands.h"
#include "cli/commands/daemon.h"
#include "cluster/node/node.h"
#include "cluster/rdma/environment.h"
#include "device/bdev.h"
#include "host/open_pool.h"
#include "host/owner.h"
#include "host/raw_drive.h"
#include "telemetry/watch.h"

namespace kvtier {
namespace {

struct ServeOptions {
  std::string config_file;
  std::optional<std::string> telemetry;
  bool wait = false;
  bool detach = false;
};

/// An owner that is leaving, or a client that is looking, may have a lock for a moment.
constexpr auto kElectionPatience = std::chrono::seconds(1);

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

Result<Config> WithTelemetry(Config config, const std::optional<std::string>& flag) {
  TelemetryConfig& telemetry = config.telemetry;
  if (flag) telemetry.listen = *flag == "off" ? "" : *flag;
  // Any user can reach loopback, and tenants are to see no figures but their own.
  const bool has_strangers = !config.host.tenant_socket.empty() && telemetry.token_file.empty();
  if (!telemetry.listen && !has_strangers) telemetry.listen = "127.0.0.1:9400";
  if (telemetry.log_level) SetLogLevel(*telemetry.log_level);
  KVTIER_TRY(ValidateConfig(config));
  if (!telemetry.listen.value_or("").empty()) KVTIER_TRY(ReadToken(telemetry.token_file));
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

Result<> Serve(const ServeOptions& options) {
  cluster::PrepareForUcx();
  const Result<Config> config =
      LoadOwnersConfig(options.config_file).and_then([&](Config&& loaded) {
        return WithTelemetry(std::move(loaded), options.telemetry);
      });
  KVTIER_TRY(config);
  // Before it detaches, so that whoever starts it sees a failure.
  const Result<net::Credentials> credentials =
      config->cluster ? cluster::CredentialsOf(*config->cluster) : net::Credentials();
  KVTIER_TRY(credentials);
  if (UsesSpdk(*config)) KVTIER_TRY(FindSpdk());
  const Owner::Extension join = [&](Pool& pool) -> Result<> {
    if (!config->cluster) return {};
    auto master = cluster::DialMasters(config->cluster->masters, *credentials);
    KVTIER_TRY(master);
    return cluster::StartNode(pool, *config, *credentials, *std::move(master));
  };
  if (options.detach && daemon(/*nochdir=*/0, /*noclose=*/1) != 0)
    return FailErrno("start", "a daemon");
  const StopSignals stop;
  PrepareToServe();

  std::shared_ptr<Owner> owner;
  for (const Deadline patience = Now() + kElectionPatience; !owner;) {
    auto acquired = Owner::Acquire(*config, ServeTelemetry, join);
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
  SayDashboard(owner->GetStats().dashboard);
  Say(fmt::format("stopping, since {}", Run(owner->reception(), config->host.idle_exit_s, stop)));
  return owner->Flush();
}

}  // namespace

void AddServe(CLI::App& parent) {
  CLI::App& app = *parent.add_subcommand(
      "serve", "Own this host's pool, so that its memory outlives the engines.");
  const auto options = std::make_shared<ServeOptions>();
  AddConfigFile(app, options->config_file);
  app.add_option("--telemetry", options->telemetry,
                 "Metrics and the dashboard, or off [the config's, or 127.0.0.1:9400]")
      ->type_name("HOST:PORT");
  app.add_flag("--wait", options->wait, "If the pool has an owner, take over when it goes");
  app.add_flag("--detach", options->detach, "Return at once, and go on in the background");
  Perform(app, [options] { return Serve(*options); });
}

}  // namespace kvtier
