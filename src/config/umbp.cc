#include "config/umbp.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>
#include <vector>

#include "base/address.h"
#include "base/error.h"
#include "base/text.h"
#include "block/identity.h"
#include "config/reader.h"
#include "config/rules.h"
#include "config/schema.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

/// Without an identity, a node that outlives its engines holds nothing of use.
constexpr double kUnnamedIdleExitSeconds = 5;
/// For the label, and so that the smallest capacity gives a valid disk.
constexpr uint64_t kRamDiskSpareMb = 32;

const UmbpVariable& FindVariable(std::string_view name) {
  for (const UmbpSection& section : UmbpTable()) {
    const auto found = std::ranges::find(section.variables, name, &UmbpVariable::name);
    if (found != section.variables.end()) return *found;
  }
  throw Problem({}, "there is no setting {}", Quote(name));
}

class Translator {
 public:
  Translator(const UmbpSettings& settings, UmbpCaller caller, const Environment& environment)
      : caller_(caller), environment_(environment), config_(ReadConfig("", {}, environment)) {
    for (const auto& [name, text] : settings) {
      const UmbpForm& form = FindVariable(name).form;
      const std::optional<std::string> value = form.Parse(text);
      if (!value) throw Problem({}, "{} is {}, but must be {}", name, Quote(text), form.Expected());
      if (!value->empty()) given_[name] = *value;
    }
  }

  Config Translate() && {
    ReadLogging();
    ReadServer();
    if (caller_ == UmbpCaller::kClient && config_.host.IsPureClient()) {
      config_.tiers.clear();  // They are the server's, whose files this process may not see.
    } else {
      ReadTiers();
      ReadNode();
      ChooseSocket();
    }
    CheckConfig(config_);
    return std::move(config_);
  }

 private:
  [[nodiscard]] bool AtEntryPoint() const { return caller_ != UmbpCaller::kLibrary; }
  [[nodiscard]] bool Given(std::string_view name) const { return given_.contains(name); }

  /// What the user chose, or UMBP's default at an entry point, or else nothing.
  [[nodiscard]] std::string Text(std::string_view name) const {
    if (const auto found = given_.find(name); found != given_.end()) return found->second;
    return std::string(AtEntryPoint() ? FindVariable(name).fallback : "");
  }

  template <typename Number>
  [[nodiscard]] Number Or(std::string_view name, Number otherwise) const {
    const std::string text = Text(name);
    if constexpr (std::is_same_v<Number, bool>) {
      return text.empty() ? otherwise : text == "1";
    } else {
      std::from_chars(text.data(), text.data() + text.size(), otherwise);
      return otherwise;
    }
  }

  [[nodiscard]] std::vector<std::string> List(std::string_view name) const {
    std::vector<std::string> items;
    const std::string text = Text(name);
    for (std::string_view item : Split(text, ',')) {
      item.remove_prefix(std::min(item.find_first_not_of(" \t\r"), item.size()));
      if (!item.empty()) items.emplace_back(item.substr(0, item.find_last_not_of(" \t\r") + 1));
    }
    return items;
  }

  [[nodiscard]] fs::path Absolute(const std::string& text) const {
    return text.empty() ? fs::path() : Spelling(environment_.ExpandHome(text, {})).parent_path();
  }

  void ReadLogging() {
    using enum LogLevel;
    TelemetryConfig& telemetry = config_.telemetry;
    if (Given("UMBP_LOG_LEVEL"))
      telemetry.log_level = std::array{kInfo, kWarning, kError}.at(Or("UMBP_LOG_LEVEL", 1U));
    if (const std::string name = Text("MORI_UMBP_LOG_LEVEL"); !name.empty()) {
      // Trace and debug, info, warn and warning, error and critical, off.
      constexpr std::array kByInitial = {kDebug, kDebug, kInfo, kWarning, kError, kError, kOff};
      telemetry.log_level = kByInitial.at(std::string_view("tdiweco").find(name.front()));
    }
    telemetry.timing = Or("UMBP_SSD_TIMING", false);
    telemetry.token_file = Absolute(Text("KVTIER_TELEMETRY_TOKEN_FILE"));
    if (const std::string listen = Text("KVTIER_TELEMETRY"); !listen.empty()) {
      telemetry.listen = listen == "off" ? "" : listen;
    } else if (caller_ == UmbpCaller::kServer || Given("UMBP_STANDALONE_METRICS_PORT")) {
      telemetry.listen = (telemetry.token_file.empty() ? "127.0.0.1:" : "0.0.0.0:") +
                         Text("UMBP_STANDALONE_METRICS_PORT");
    }
  }

  void ReadServer() {
    std::string address = Text("UMBP_STANDALONE_ADDRESS");
    if (address.empty()) return;
    const size_t scheme = address.starts_with("unix://") ? 7 : address.starts_with("unix:") ? 5 : 0;
    if (address.size() == scheme || (scheme == 0 && !address.starts_with('/'))) {
      throw Problem({},
                    "UMBP_STANDALONE_ADDRESS is {}, but must be like unix:///run/umbp/pool.sock",
                    Quote(address));
    }
    config_.host.socket = Absolute(address.substr(scheme));
    config_.host.auto_start = Or("UMBP_STANDALONE_AUTO_START", false);
    config_.host.attach_only = !config_.host.auto_start;
  }

  /// `prefix` is UMBP_DRAM or UMBP_SSD.
  void ReadSpace(const std::string& prefix, TierConfig& tier) const {
    tier.capacity_bytes = Or(prefix + "_CAPACITY", tier.capacity_bytes.value());
    tier.high_watermark = Or(prefix + "_HIGH_WM", 1.0);
    tier.low_watermark = Or(prefix + "_LOW_WM", 1.0);
    if (!Given(prefix + "_LOW_WM"))
      tier.low_watermark = std::min(tier.low_watermark, tier.high_watermark);
  }

  [[nodiscard]] TierConfig Memory() const {
    TierConfig tier = config_.tiers.at(0);
    ReadSpace("UMBP_DRAM", tier);
    if (Given("UMBP_DRAM_USE_HUGEPAGES")) tier.huge_pages = Or("UMBP_DRAM_USE_HUGEPAGES", true);
    if (const int node = Or("UMBP_DRAM_NUMA_NODE", -1); node >= 0) tier.numa_node = node;
    tier.prefault = Or("UMBP_DRAM_PREFAULT", false);
    return tier;
  }

  [[nodiscard]] TierConfig Gpu(const TierConfig& memory) const {
    const auto bytes = Or<uint64_t>("distributed.hbm.capacity_bytes", 0);
    return {.name = "hbm",
            .type = TierType::kHbm,
            .capacity_bytes = bytes > 0 ? bytes : memory.capacity_bytes,
            .high_watermark = memory.high_watermark,
            .low_watermark = memory.low_watermark,
            .devices = {Or("distributed.hbm.device", 0)}};
  }

  [[nodiscard]] TierConfig Disk() const {
    TierConfig tier = config_.tiers.at(1);
    ReadSpace("UMBP_SSD", tier);
    if (AtEntryPoint()) tier.paths = {UmbpFolder(environment_)};
    if (const std::vector<std::string> paths = List("UMBP_SSD_DIR"); !paths.empty()) {
      tier.paths.clear();
      for (const std::string& path : paths) tier.paths.push_back(Absolute(path));
    }
    tier.min_free_bytes = Or("KVTIER_MIN_FREE_BYTES", tier.min_free_bytes);
    tier.direct_io = Or("UMBP_SSD_DIRECT_IO", true);
    tier.page_cache = !Or("UMBP_SSD_DIRECT_IO", false);
    if (Text("ssd.io.backend") == "Posix") tier.io_engine = IoEngine::kThreads;
    if (Given("ssd.io.queue_depth")) {
      tier.queue_depth =
          std::min(Or("ssd.io.queue_depth", 1U), static_cast<uint32_t>(kQueueDepth.max));
    }
    return tier;
  }

  [[nodiscard]] bool WantsSpdk() const {
    return Given("UMBP_SSD_BACKEND") ? Text("UMBP_SSD_BACKEND") != "file"
                                     : Given("UMBP_SPDK_NVME_PCI");
  }

  void UseSpdk(TierConfig& tier) {
    tier.paths.clear();
    tier.raw = true;
    tier.state_dir = environment_.DefaultCacheDirectory() / "devices";
    tier.stripe_kb = Or("UMBP_SPDK_RAID_STRIP_KB", tier.stripe_kb);
    SpdkConfig& spdk = tier.spdk.emplace();
    spdk.pci = List("UMBP_SPDK_NVME_PCI");
    // With several controllers, it names the RAID that UMBP makes of them.
    if (spdk.pci.size() < 2) spdk.bdevs = List("UMBP_SPDK_BDEV");
    if (spdk.pci.empty() && spdk.bdevs.empty())
      throw Problem({}, "the SPDK backends need UMBP_SPDK_NVME_PCI or UMBP_SPDK_BDEV");
    if (spdk.pci.empty()) {
      const uint64_t mib = std::min<uint64_t>(*tier.capacity_bytes >> 20, INT32_MAX);
      spdk.ram_disk_mb = static_cast<uint32_t>(mib + kRamDiskSpareMb);
    }
    if (Given("UMBP_SPDK_NVME_CTRL")) spdk.controller = Text("UMBP_SPDK_NVME_CTRL");
    if (Given("UMBP_SPDK_REACTOR_MASK")) spdk.reactor_mask = Text("UMBP_SPDK_REACTOR_MASK");
    spdk.memory_mb = Or("UMBP_SPDK_MEM_MB", spdk.memory_mb);
    if (!config_.host.socket.empty()) return;  // A standalone server has the drives.
    config_.host.attach_only = !Or("UMBP_SPDK_PROXY_AUTO_START", true);
    if (!config_.host.attach_only && !Text("UMBP_SPDK_PROXY_IDLE_EXIT_TIMEOUT_MS").empty()) {
      const double idle_s = Or("UMBP_SPDK_PROXY_IDLE_EXIT_TIMEOUT_MS", 0.0) / 1000;
      config_.host.idle_exit_s = idle_s > 0 ? idle_s : kMaxSeconds;
    }
  }

  /// An owner must know its tenants beforehand, so there are as many as fit, and each id takes one.
  void DivideAmongTenants(uint64_t capacity) {
    auto quota = Or<uint64_t>("UMBP_SPDK_PROXY_TENANT_QUOTA_BYTES", 0);
    if (quota == 0) quota = Or("UMBP_SPDK_PROXY_DEFAULT_TENANT_QUOTA_BYTES", quota);
    if (quota == 0 || Given("UMBP_MASTER_ADDRESS")) return;
    const auto reserved = Or<uint64_t>("UMBP_SPDK_PROXY_RESERVED_SHARED_BYTES", 0);
    const uint64_t count =
        std::min<uint64_t>((capacity - std::min(reserved, capacity)) / quota, 255);
    if (count == 0) throw Problem({}, "a tenant's quota of {} bytes does not fit the SSD", quota);
    TenantConfig tenant{.borrow = Or("UMBP_SPDK_PROXY_ALLOW_BORROW", false)};
    const double share = static_cast<double>(quota) / static_cast<double>(capacity);
    for (const TierConfig& tier : config_.tiers) {
      const double kept = static_cast<double>(*tier.capacity_bytes) * tier.low_watermark;
      tenant.quota_bytes[tier.name] = static_cast<uint64_t>(kept * share);
    }
    for (uint64_t i = 0; i < count; ++i) {
      tenant.name = std::to_string(i);
      config_.host.tenants.push_back(tenant);
    }
    config_.host.tenant = std::to_string(Or("UMBP_SPDK_PROXY_TENANT_ID", 0U) % count);
  }

  /// UMBP itself keeps only memory by default, and a disk that nobody chose would slow its puts.
  [[nodiscard]] bool WantsDisk() const {
    if (Given("UMBP_SSD_ENABLED")) return Or("UMBP_SSD_ENABLED", true);
    return !AtEntryPoint() || WantsSpdk() || Given("UMBP_SSD_DIR") || Given("UMBP_SSD_CAPACITY") ||
           Given("KVTIER_NAMESPACE");
  }

  void ReadMedium(const TierConfig& memory, TierConfig disk) {
    const std::string medium =
        Given("UMBP_DISTRIBUTED_MEDIUM") ? Text("UMBP_DISTRIBUTED_MEDIUM") : "";
    const bool has_disk = medium.empty() ? WantsDisk() : medium == "SSD";
    if (Given("UMBP_SSD_ENABLED") && WantsDisk() != has_disk) {
      throw Problem({}, "UMBP_SSD_ENABLED is {}, but UMBP_DISTRIBUTED_MEDIUM is {}; unset one",
                    Text("UMBP_SSD_ENABLED"), medium);
    }
    config_.tiers.clear();
    if (medium != "SSD") config_.tiers.push_back(medium == "HBM" ? Gpu(memory) : memory);
    if (!has_disk) return;
    if (WantsSpdk()) UseSpdk(disk);
    config_.tiers.push_back(disk);
    if (disk.spdk) DivideAmongTenants(*disk.capacity_bytes);
  }

  void ReadPolicy(const TierConfig& memory, const TierConfig& disk) {
    const fs::path file = Absolute(Text("UMBP_BACKEND_POLICY"));
    try {
      ReadUmbpPolicy(ReadConfigFile(file, "the backend policy"), memory, disk, config_);
    } catch (const Problem& problem) {
      throw Problem({}, "{}", problem.Describe(file.native()));
    }
  }

  void ReadTiers() {
    const bool has_policy = Given("UMBP_BACKEND_POLICY");
    if (has_policy) {
      ReadPolicy(Memory(), Disk());
    } else {
      ReadMedium(Memory(), Disk());
    }
    // In UMBP, a put to memory never waits for a drive.
    const bool straight = std::ranges::all_of(config_.tiers, IsDisk, &TierConfig::type);
    const bool chosen = Given("UMBP_SSD_DURABILITY") && !has_policy && UsesPersistentTier(config_);
    if (Text("UMBP_SSD_DURABILITY") == "strict" && (straight || chosen))
      config_.durability = Durability::kStrict;
    const auto policy = std::ranges::find(kEvictions, Text("UMBP_EVICTION_POLICY"));
    if (policy != kEvictions.end())
      config_.eviction_policy = static_cast<Eviction>(policy - kEvictions.begin());
    config_.promote_on_read = Or("eviction.auto_promote_on_read", true);
    if (Given("UMBP_SSD_TIER_IO_THREADS"))
      config_.copy_threads = Or("UMBP_SSD_TIER_IO_THREADS", 0U);
  }

  void ReadCredentials(ClusterConfig& cluster) const {
    cluster.token_file = Given("KVTIER_TOKEN_FILE") ? Absolute(Text("KVTIER_TOKEN_FILE"))
                                                    : environment_.DefaultTokenFile();
    const TlsConfig tls{.ca_file = Absolute(Text("KVTIER_TLS_CA")),
                        .cert_file = Absolute(Text("KVTIER_TLS_CERT")),
                        .key_file = Absolute(Text("KVTIER_TLS_KEY")),
                        .mutual = Text("KVTIER_TLS") == "mutual",
                        .server_name = Text("KVTIER_TLS_SERVER_NAME")};
    cluster.trusted_fabric = Text("KVTIER_TLS") == "off";
    if (cluster.trusted_fabric || (tls == TlsConfig() && !Given("KVTIER_TLS"))) return;
    if (tls.ca_file.empty() || tls.cert_file.empty() || tls.key_file.empty())
      throw Problem({}, "TLS needs KVTIER_TLS_CA, KVTIER_TLS_CERT and KVTIER_TLS_KEY");
    cluster.tls = tls;
  }

  /// The first of a list, less any port.
  [[nodiscard]] std::string FirstHost(std::string_view name) const {
    const std::vector<std::string> hosts = List(name);
    return hosts.empty() ? "" : HostPort::Parse(hosts[0]).value_or(HostPort{hosts[0]}).host;
  }

  void ReadAddresses(ClusterConfig& cluster) const {
    if (!cluster.tls && !cluster.trusted_fabric) {
      for (const std::string& master : cluster.masters) {
        if (const auto parsed = HostPort::Parse(master); !parsed || IsLoopback(parsed->host))
          continue;
        throw Problem({},
                      "the master {} is beyond loopback, so set KVTIER_TLS_CA, KVTIER_TLS_CERT and "
                      "KVTIER_TLS_KEY, or KVTIER_TLS=off on a trusted fabric",
                      Quote(master));
      }
      return;  // Every node of such a cluster is on this machine.
    }
    cluster.address = FirstHost("UMBP_NODE_ADDRESS");
    const std::string host = FirstHost("UMBP_IO_ENGINE_HOST");
    if (host == "0.0.0.0" || host == "::") {
      cluster.listen = host;
    } else if (cluster.address.empty() && !IsLoopback(host)) {
      cluster.address = host;
    }
  }

  void ReadNode() {
    if (!Given("UMBP_MASTER_ADDRESS")) return;
    ClusterConfig& cluster = config_.cluster.emplace();
    cluster.masters = List("UMBP_MASTER_ADDRESS");
    if (const std::vector<std::string> ids = List("UMBP_NODE_ID"); !ids.empty())
      cluster.node_id = ids[0];
    ReadCredentials(cluster);
    ReadAddresses(cluster);
    cluster.port = Or("UMBP_PEER_SERVICE_PORT", 0U);
    if (cluster.port == 0) cluster.port = Or("UMBP_IO_ENGINE_PORT", 0U);
    for (const std::string& tag : List("UMBP_NODE_TAGS")) {
      const size_t end = std::min(tag.find('='), tag.size());
      cluster.tags[tag.substr(0, end)] = tag.substr(std::min(end + 1, tag.size()));
    }
    cluster.cache_remote_fetches = Or("UMBP_CACHE_REMOTE_FETCHES", true) &&
                                   Text("distributed.cache_remote_admission") != "NEVER";
    if (caller_ == UmbpCaller::kClient && !Given("KVTIER_NAMESPACE") && !config_.host.idle_exit_s)
      config_.host.idle_exit_s = kUnnamedIdleExitSeconds;
  }

  /// Ranks meet if they are one node, or name the same drives, or ask for the same memory.
  void ChooseSocket() {
    const bool persists = UsesPersistentTier(config_);
    if (!config_.host.socket.empty() || (!AtEntryPoint() && (persists || !config_.cluster))) return;
    std::string traits;
    if (config_.cluster) {
      for (const std::string& master : config_.cluster->masters) traits += master + ' ';
      traits += config_.cluster->node_id;
    } else if (persists) {
      for (const TierConfig& tier : config_.tiers) {
        for (const fs::path& path : tier.paths) traits += Identify(path).native();
        if (tier.spdk) traits += Text("UMBP_SPDK_NVME_PCI") + Text("UMBP_SPDK_BDEV");
      }
    } else {
      for (const auto& [key, value] : ListSettings(config_)) traits += key + value;
    }
    config_.host.socket = UmbpFolder(environment_) / fmt::format("{:016x}.sock", Hash64(traits));
  }

  const UmbpCaller caller_;
  const Environment& environment_;
  UmbpSettings given_;
  Config config_;
};

}  // namespace

fs::path UmbpFolder(const Environment& environment) {
  return environment.DefaultCacheDirectory() / "umbp";
}

Result<Config> TranslateUmbp(const UmbpSettings& settings, UmbpCaller caller,
                             const Environment& environment) {
  try {
    return Translator(settings, caller, environment).Translate();
  } catch (const Problem& problem) {
    const bool translated = !problem.place().key.empty();
    return Fail(ErrorCode::kConfig, "{}{}",
                translated ? "in the config that UMBP's settings give, " : "",
                problem.Describe(""));
  }
}

}  // namespace kvtier::config
