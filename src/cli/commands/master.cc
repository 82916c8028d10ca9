#include <charconv>
#include <cmath>

#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/commands/daemon.h"
#include "cluster/listing.h"
#include "cluster/master_server.h"
#include "cluster/master_site.h"
#include "config/environment.h"
#include "config/schema.h"

namespace kvtier {
namespace {

/// The flags that stand for the credentials in a config's `cluster` section.
struct AccessFlags {
  void AddTo(CLI::App& app) {
    const auto add_file = [&](const char* name, std::string& file, const char* help) {
      app.add_option(name, file, help)->type_name("FILE");
    };
    add_file("--token-file", token_file, "The cluster's token [~/.cache/kvtier/cluster/token]");
    add_file("--tls-ca", ca_file, "The authority that signs the other end's certificate");
    add_file("--tls-cert", cert_file, "This end's certificate");
    add_file("--tls-key", key_file, "Its key");
    app.add_flag("--trusted-fabric", trusted_fabric, "Go beyond loopback without TLS");
  }

  /// Each flag that was given overrides `base`.
  [[nodiscard]] Result<net::Credentials> Load(ClusterConfig base, bool make_token) const {
    const auto tls = [&]() -> TlsConfig& { return base.tls ? *base.tls : base.tls.emplace(); };
    if (!ca_file.empty()) tls().ca_file = ca_file;
    if (!cert_file.empty()) tls().cert_file = cert_file;
    if (!key_file.empty()) tls().key_file = key_file;
    if (!server_name.empty()) tls().server_name = server_name;
    if (mutual) tls().mutual = true;
    if (!token_file.empty()) base.token_file = token_file;
    if (base.token_file.empty())
      base.token_file = config::Environment::OfThisProcess().DefaultTokenFile();
    return net::Credentials::Load(base.token_file, make_token, base.tls,
                                  base.trusted_fabric || trusted_fabric);
  }

  std::string token_file, ca_file, cert_file, key_file, server_name;
  bool mutual = false;
  bool trusted_fabric = false;
};

struct MasterFlags {
  cluster::MasterServerOptions server;
  std::string listen = server.listen.Text();
  std::string redis_password_file;
  std::string telemetry, telemetry_token_file;
  AccessFlags access;
};

struct NodesFlags {
  std::vector<std::string> masters;
  std::string config_file;
  AccessFlags access;
  bool json = false;
};

void AddSeconds(CLI::App& app, const char* name, std::chrono::milliseconds& span,
                const char* help) {
  const auto set = [name, &span](const std::string& text) {
    double seconds = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, seconds).ptr != end || !(seconds >= 0.001))
      throw CLI::ValidationError(name, fmt::format("\"{}\" is not 0.001 seconds or more", text));
    span = std::chrono::round<std::chrono::milliseconds>(Seconds(seconds));
  };
  const double fallback = std::chrono::duration<double>(span).count();
  app.add_option_function<std::string>(name, set, fmt::format("{} [{}]", help, fallback))
      ->type_name("SECONDS");
}

template <typename Enum>
void AddChoice(CLI::App& app, const char* name, Enum& value,
               std::span<const std::string_view> names, const char* help) {
  // IsMember has checked that it is there.
  const auto set = [&value, first = names.data()](const std::string& text) {
    value = static_cast<Enum>(std::ranges::find(first, std::unreachable_sentinel, text) - first);
  };
  app.add_option_function<std::string>(
         name, set, fmt::format("{} [{}]", help, names[static_cast<size_t>(value)]))
      ->check(CLI::IsMember(std::vector<std::string>(names.begin(), names.end())));
}

Result<> RunMaster(const MasterFlags& flags) {
  cluster::MasterServerOptions options = flags.server;
  const std::optional<HostPort> listen = HostPort::Parse(flags.listen);
  if (!listen) return Fail(ErrorCode::kConfig, "--listen is \"{}\", not HOST:PORT", flags.listen);
  options.listen = *listen;
  options.redis.password_file = flags.redis_password_file;
  Result<net::Credentials> credentials = flags.access.Load({}, /*make_token=*/true);
  KVTIER_TRY(credentials);
  options.credentials = *std::move(credentials);

  const StopSignals stop;
  PrepareToServe();
  const auto server = cluster::MasterServer::Start(options);
  KVTIER_TRY(server);
  Result<std::unique_ptr<telemetry::Site>> site;
  if (!flags.telemetry.empty()) {
    site = cluster::OpenMasterSite({flags.telemetry, flags.telemetry_token_file},
                                   (*server)->master(), options.master);
  }
  KVTIER_TRY(site);
  Say(fmt::format("master is listening on {}", (*server)->address().Text()));
  Say(fmt::format("timings: {}", cluster::DescribeTimings(options.master)));
  if (*site) SayDashboard((*site)->url());
  while (!stop.Came()) continue;
  Say("stopping, since asked to");
  return {};
}

Result<> ShowNodes(const NodesFlags& flags) {
  ClusterConfig section{.masters = flags.masters};
  if (flags.masters.empty() || !flags.config_file.empty()) {
    const Result<Config> config =
        flags.config_file.empty() ? LoadConfig() : LoadConfig(flags.config_file);
    KVTIER_TRY(config);
    section = config->cluster.value_or(
        ClusterConfig{.masters = {cluster::MasterServerOptions().listen.Text()}});
    if (!flags.masters.empty()) section.masters = flags.masters;
  }
  const Result<net::Credentials> credentials = flags.access.Load(section, /*make_token=*/false);
  KVTIER_TRY(credentials);
  const auto master = cluster::DialMasters(section.masters, *credentials);
  KVTIER_TRY(master);
  const auto nodes = (*master)->ListNodes(flags.json, Now() + std::chrono::seconds(5));
  KVTIER_TRY(nodes);
  fmt::print("{}", flags.json ? cluster::NodesAsJson(*nodes) : cluster::NodesAsTable(*nodes));
  return {};
}

}  // namespace

void AddMaster(CLI::App& parent) {
  CLI::App& app =
      *parent.add_subcommand("master", "Keep a cluster's directory of nodes and their blocks.");
  const auto flags = std::make_shared<MasterFlags>();
  app.add_option("--listen", flags->listen, fmt::format("Port 0 takes any [{}]", flags->listen))
      ->type_name("HOST:PORT");
  flags->access.AddTo(app);
  app.add_flag("--tls-mutual", flags->access.mutual, "Callers must show a certificate too");

  app.add_option("--telemetry", flags->telemetry, "Serve metrics and the dashboard here")
      ->type_name("HOST:PORT");
  app.add_option("--telemetry-token-file", flags->telemetry_token_file, "Needed beyond loopback")
      ->type_name("FILE");

  cluster::RedisOptions& redis = flags->server.redis;
  app.add_option("--redis", redis.urls, "Keep the state in Redis or Valkey; repeat it for shards")
      ->type_name("URL");
  app.add_option("--redis-password-file", flags->redis_password_file, "For URLs that have none")
      ->type_name("FILE");
  app.add_option("--redis-prefix", redis.prefix, "Starts every key [kvtier]");
  AddSeconds(app, "--redis-timeout", redis.timeout, "For a connection or a command");

  cluster::MasterOptions& master = flags->server.master;
  AddChoice(app, "--placement", master.placement, config::kPutPlacements, "Nodes' default");
  AddChoice(app, "--affinity", master.affinity, config::kPutAffinities, "Nodes' default");
  AddSeconds(app, "--heartbeat", master.heartbeat, "How often nodes report");
  AddSeconds(app, "--silence", master.silence, "Until a silent node is left out of answers");
  AddSeconds(app, "--expiry", master.expiry, "Until it is forgotten");
  AddSeconds(app, "--engine-expiry", master.engine_expiry, "The same for an id with no storage");
  AddSeconds(app, "--reaper-interval", master.reaper_interval, "How often those are looked for");
  AddSeconds(app, "--hit-ttl", master.hit_ttl, "How long a hit count outlives its last hit");
  AddSeconds(app, "--hit-sweep", master.hit_sweep, "How often expired counts are freed");
  AddSeconds(app, "--shutdown", master.shutdown, "What calls in progress get at a stop");
  AddNumber(app, "--index-shards", master.index_shards, Between(0, UINT32_MAX),
            "Locks of a directory in memory [1024]");
  AddNumber(app, "--hit-batch-limit", master.hit_batch_limit, Between(0, UINT32_MAX),
            "The most blocks in a query of hit counts [4096]");
  AddNumber(app, "--removal-log", master.removal_log_bytes, SizeUpTo(kMaxSizeArgument),
            "Bytes of removals kept for nodes that are away [64M]");
  Perform(app, [flags] { return RunMaster(*flags); });
}

void AddNodes(CLI::App& parent) {
  CLI::App& app = *parent.add_subcommand("nodes", "List a cluster's nodes.");
  const auto flags = std::make_shared<NodesFlags>();
  AddList(app, "--master", flags->masters, "HOST:PORT of each [the config's, or 127.0.0.1:15558]");
  AddConfigFile(app, flags->config_file);
  flags->access.AddTo(app);
  app.add_option("--tls-server-name", flags->access.server_name,
                 "What the master's certificate must name [its host]");
  app.add_flag("--json", flags->json, "Print JSON, with each node's metrics");
  Perform(app, [flags] { return ShowNodes(*flags); });
}

}  // namespace kvtier
