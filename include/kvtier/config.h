#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvtier/export.h"
#include "kvtier/status.h"

// docs/configuration.md describes each setting. The functions at the end are the only part of the
// library that reads the environment.

namespace kvtier {

inline constexpr uint64_t kGiB = uint64_t{1} << 30;

enum class TierType : uint8_t { kMemory, kFilesystem, kNvme, kHbm, kNfs, kOntap, kS3 };

/// The name that a config file uses, such as "memory" or "s3".
KVTIER_API std::string_view TierTypeName(TierType type);

/// Whether a tier of this type keeps its blocks on this host's drives.
constexpr bool IsDisk(TierType type) {
  return type == TierType::kFilesystem || type == TierType::kNvme;
}

/// Whether other hosts may use a tier of this type at the same time.
constexpr bool IsShared(TierType type) {
  return type == TierType::kNfs || type == TierType::kOntap || type == TierType::kS3;
}

constexpr bool IsPersistent(TierType type) { return IsDisk(type) || IsShared(type); }

enum class Durability : uint8_t {
  kRelaxed,  ///< A put is acknowledged once it can be read. Flush() makes it durable.
  kStrict,   ///< A put is acknowledged once it is synced to a persistent tier.
};

enum class IoEngine : uint8_t {
  kAuto,  ///< io_uring, or threads where the kernel denies it.
  kThreads,
};

enum class Eviction : uint8_t {
  kAdaptive,        ///< Learns which chains come back, and when.
  kPrefixAwareLru,  ///< The least recently used block that no stored block continues.
  kLru,
};

/// When a tier's blocks go down to a later one.
enum class OffloadTrigger : uint8_t {
  /// At once from memory, and to shared tiers. From one drive to the next, on eviction.
  kAuto,
  kWriteThrough,  ///< A copy, as soon as the block arrives.
  kOnEvict,       ///< A move, when its room is needed.
  kWatermark,     ///< A move, in the background, from the high watermark down to the low one.
  kNever,
};

/// When a tier's blocks go up.
enum class PromoteTrigger : uint8_t {
  kAuto,  ///< As `Config::promote_on_read` says.
  kNever,
  kOnRead,
  kOnHits,
};

enum class PromoteMode : uint8_t { kCopy, kMove };

/// How blocks enter and leave one tier.
struct PlacementConfig {
  OffloadTrigger offload_trigger = OffloadTrigger::kAuto;
  /// Names of later tiers or groups. The first that takes a block gets it. Empty means all of them.
  std::vector<std::string> offload_to{};
  PromoteTrigger promote_trigger = PromoteTrigger::kAuto;
  uint32_t promote_hits = 2;  ///< For kOnHits; 2 to 255.
  PromoteMode promote_mode = PromoteMode::kCopy;
  /// Neighbouring tiers with the same group are one level, and divide its new chains by weight.
  std::string group{};
  uint32_t weight = 1;

  bool operator==(const PlacementConfig&) const = default;
};

enum class NfsProtocol : uint8_t { kAny, kPnfs, kPnfsRdma };

/// ONTAP's management API.
struct OntapRestConfig {
  std::string host{};  ///< HOST or HOST:PORT, reached over HTTPS.
  std::string svm{};
  bool verify_tls = true;
  std::filesystem::path ca_file{};  ///< Empty means the system's certificates.
  /// The name of the variable that holds "user:password".
  std::string credentials_env{};
  /// Its value, when the config was read. FormatConfig() and ListSettings() leave it out.
  std::string credentials{};

  bool operator==(const OntapRestConfig&) const = default;
};

struct OntapConfig {
  NfsProtocol protocol = NfsProtocol::kAny;
  bool strict_protocol = false;
  std::optional<OntapRestConfig> rest{};
  std::string qos_policy{};
  bool prefer_nearest_flexcache = false;

  bool operator==(const OntapConfig&) const = default;
};

struct S3Config {
  std::string bucket{};
  std::string prefix{};
  /// If these are empty, the AWS variables and profile decide.
  std::string region{};
  std::string endpoint_url{};
  uint32_t multipart_parallelism = 8;
  bool byte_range_reads = true;
  std::string server_side_encryption{};  ///< Empty, "AES256", "aws:kms" or "aws:kms:dsse".
  std::string sse_kms_key_id{};
  /// The interpreter that has kvtier's `s3` extra, and so resolves the AWS credentials.
  std::filesystem::path python = "python3";

  bool operator==(const S3Config&) const = default;
};

/// Drives that `kvtier serve` reaches through SPDK.
struct SpdkConfig {
  std::vector<std::string> pci{};  ///< NVMe controllers to attach, such as "0000:47:00.0".
  /// The name of the first. The others add "_1", "_2" and so on.
  std::string controller = "NVMe0";
  /// The tier's drives. Empty means namespace 1 of each controller.
  std::vector<std::string> bdevs{};
  std::filesystem::path json_config{};  ///< SPDK's own configuration, for other kinds of bdev.
  uint32_t ram_disk_mb = 0;             ///< If not 0, `bdevs` are made in memory, of this size.
  std::string reactor_mask = "0x1";     ///< In hexadecimal, the cores that poll the drives.
  uint32_t memory_mb = 256;             ///< SPDK's own, on top of RAM disks.
  bool huge_pages = true;

  bool operator==(const SpdkConfig&) const = default;
};

struct TierConfig {
  std::string name{};
  TierType type = TierType::kMemory;
  bool enabled = true;  ///< In a config file the default is false.
  /// Payload bytes, over all paths. A memory tier needs it. A disk tier without it grows until
  /// only `min_free_bytes` are left.
  std::optional<uint64_t> capacity_bytes{};
  /// Passing the high share of the capacity evicts down to the low share.
  double high_watermark = 1.0;
  double low_watermark = 1.0;
  PlacementConfig placement{};

  // Memory tiers.
  bool huge_pages = true;
  bool prefault = false;           ///< Fault in the whole pool in the background, not as it fills.
  std::optional<int> numa_node{};  ///< Unset spreads the pool over all nodes.
  /// The type that the config named, if this release lacks it and memory stands in: "nixl" or
  /// "doca_memos".
  std::string stands_in_for{};

  // GPU memory tiers, which need a capacity too.
  std::vector<int> devices{0};  ///< CUDA ordinals. The capacity is spread evenly over them.

  // Disk tiers, and those on NFS.
  /// One directory or device for each drive; at most 64. A tier on NFS has one.
  std::vector<std::filesystem::path> paths{};
  uint64_t min_free_bytes = 10 * kGiB;  ///< In a config file the default for NFS is 0.

  // Disk tiers.
  bool direct_io = true;
  /// With no memory tier above, send writes and repeated reads through the page cache.
  bool page_cache = true;
  IoEngine io_engine = IoEngine::kAuto;
  uint32_t queue_depth = 32;  ///< Transfers that one call keeps in flight on each drive; 1 to 256.
  /// The most that is written to its drives together, in 10^12 bytes a day.
  std::optional<double> write_budget_tb_per_day{};
  uint32_t stripe_kb = 1024;  ///< How much of a batch one drive gets before the next has its turn.
  /// The drives are devices that `kvtier format` has prepared. In a config file the default is
  /// true for paths in /dev, and with `spdk`.
  bool raw = false;
  /// With `raw`, the local directory for the drives' manifests and sockets.
  std::filesystem::path state_dir{};
  std::optional<SpdkConfig> spdk{};  ///< In place of `paths`. It needs `raw`.

  // Shared tiers, and disk tiers whose path turns out to be on a network filesystem.
  std::optional<uint32_t> parallelism{};  ///< Reads in flight, and as many writes; 1 to 1,024.
  bool compression = true;
  std::optional<double> max_age_s{};  ///< Blocks that were written longer ago are deleted.
  std::filesystem::path mount{};      ///< If set, it must be a mount point that holds the path.
  OntapConfig ontap{};
  S3Config s3{};

  bool operator==(const TierConfig&) const = default;
};

/// A call's deadline is `call_s` plus `per_gb_s` for each GiB that it moves. Flush(), Close(),
/// Remove() and Clear() start from `flush_s` instead.
struct Timeouts {
  double call_s = 1.0;
  double per_gb_s = 4.0;
  double flush_s = 30.0;

  bool operator==(const Timeouts&) const = default;
};

/// A drive or a shared tier is skipped for `open_s` once more than `error_rate` of its recent
/// transfers failed.
struct BreakerConfig {
  double error_rate = 0.2;
  double open_s = 30.0;

  bool operator==(const BreakerConfig&) const = default;
};

/// A user of the pool whose blocks no other can read, probe or remove.
struct TenantConfig {
  std::string name{};
  /// By tier name: the payload that no other tenant can evict and, without `borrow`, the limit.
  /// Each enabled tier needs one, or the fallback if there is no such tier.
  std::map<std::string, uint64_t> quota_bytes{};
  /// May also use space that nobody else does, until they need it.
  bool borrow = false;
  /// Who may be this tenant at the tenants' socket: these users, and whoever has this token.
  std::vector<uint32_t> uids{};
  std::filesystem::path token_file{};

  bool operator==(const TenantConfig&) const = default;
};

/// How the processes of one host share a pool. The first to open it owns it; the others attach.
struct HostConfig {
  /// Where they meet. Empty means in the disk tiers' directories; with no disk tier either, the
  /// pool is private.
  std::filesystem::path socket{};
  /// Never own the pool. Without an owner, every read misses and every put is rejected.
  bool attach_only = false;
  /// The same, but start `kvtier serve` whenever there is no owner.
  bool auto_start = false;
  /// For `auto_start`. A bare name is looked for in PATH.
  std::filesystem::path executable = "kvtier";
  /// `kvtier serve` exits after this long with no client. Unset is never, or 600 if it was started
  /// by `auto_start`.
  std::optional<double> idle_exit_s{};

  /// The tenant that this process is. Empty is the default tenant, which only the owner's user can
  /// be.
  std::string tenant{};
  std::filesystem::path token_file{};  ///< Its proof, if `socket` is an owner's `tenant_socket`.

  std::vector<TenantConfig> tenants{};  ///< At most 255.
  /// A second socket, open to other users, at which each must prove that it is one of `tenants`.
  std::filesystem::path tenant_socket{};

  /// Whether this process only ever joins a pool that another config describes, and so needs no
  /// tiers or tenants of its own.
  [[nodiscard]] bool IsPureClient() const { return !socket.empty() && attach_only && !auto_start; }

  bool operator==(const HostConfig&) const = default;
};

/// How a put that leaves its node chooses another.
enum class PutPlacement : uint8_t {
  kMostAvailable,
  kRandom,  ///< Weighted by room.
};

enum class PutAffinity : uint8_t {
  kNone,   ///< Each block is placed by itself.
  kSame,   ///< The blocks of a call go to one node.
  kLocal,  ///< They stay, unless this node is full and another has room or only stores.
};

enum class RdmaUse : uint8_t {
  kAuto,  ///< Where both ends have it.
  kOff,
  kRequired,  ///< A node without it does not start.
};

/// PEM files.
struct TlsConfig {
  std::filesystem::path ca_file{};
  std::filesystem::path cert_file{};
  std::filesystem::path key_file{};
  bool mutual = false;  ///< Whoever connects must show a certificate too.
  /// What the other end's certificate must name. Empty means the host that was dialled.
  std::string server_name{};

  bool operator==(const TlsConfig&) const = default;
};

/// This host's pool as a node of a cluster. `kvtier serve` owns such a pool, and Open() starts it.
struct ClusterConfig {
  std::vector<std::string> masters{};  ///< HOST:PORT of each. They share one state.
  std::string node_id{};               ///< Empty means one made from the host's name and the pool.
  /// The host that peers dial. Empty means this end of the route to the first master.
  std::string address{};
  std::string listen{};  ///< The host to bind, if that is not `address`.
  uint32_t port = 0;     ///< 0 takes any.
  std::map<std::string, std::string> tags{};

  std::filesystem::path token_file{};
  std::optional<TlsConfig> tls{};
  bool trusted_fabric = false;  ///< "tls: false". Without it or `tls`, only loopback is used.

  RdmaUse rdma = RdmaUse::kAuto;
  std::vector<std::string> network_devices{};  ///< For RDMA, as UCX names them. Empty means all.
  uint32_t streams = 4;  ///< TCP connections that one call uses to one peer; 1 to 64.

  bool cache_remote_fetches = true;
  bool storage_only = false;  ///< No engine runs here, so it takes a share of other nodes' puts.
  uint32_t replicas = 1;      ///< Nodes that get each new block; 1 to 8.
  /// Unset means the master's.
  std::optional<PutPlacement> placement{};
  std::optional<PutAffinity> affinity{};

  bool operator==(const ClusterConfig&) const = default;
};

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError, kOff };

struct TelemetryConfig {
  /// HOST:PORT for metrics and the dashboard. Empty is none. Unset is none too, except that
  /// `kvtier serve` then listens on loopback.
  std::optional<std::string> listen{};
  std::filesystem::path token_file{};   ///< Needed beyond loopback.
  std::optional<LogLevel> log_level{};  ///< For the whole process. It starts as kWarning.
  bool timing = false;                  ///< Log where each batch's time went.

  bool operator==(const TelemetryConfig&) const = default;
};

/// A record of the pool's calls, without keys or payloads, for `kvtier replay` and `kvtier plan`.
struct RecordingConfig {
  std::filesystem::path path{};  ///< Empty is off.
  uint64_t max_bytes = kGiB;

  bool operator==(const RecordingConfig&) const = default;
};

struct Config {
  std::vector<TierConfig> tiers{};  ///< Nearest first; at most 64.
  /// The disk tier that takes over when no enabled persistent tier can be opened, or when no tier
  /// is enabled at all. A config whose enabled tiers are all memory or hbm never uses it.
  std::optional<TierConfig> fallback_local{};
  /// The tier or group that puts try first. Empty means the first.
  std::string entry_tier{};
  Durability durability = Durability::kRelaxed;
  Eviction eviction_policy = Eviction::kAdaptive;
  bool promote_on_read = true;
  /// The most bytes that wait in memory for the disk; never more than half the memory tier.
  uint64_t write_behind_bytes = 2 * kGiB;
  /// Threads that share one call's copying, the caller included. 0 is one a core, up to 8.
  uint32_t copy_threads = 0;
  /// How long Open() waits for manifests to load. The rest loads in the background.
  double recovery_wait_s = 0.5;
  Timeouts timeouts{};
  BreakerConfig circuit_breaker{};
  /// Whether a miss looks for what other hosts wrote. A local directory is shared regardless.
  bool shared_lookup = true;
  /// How often shared tiers are asked what other hosts have removed.
  double shared_poll_s = 1.0;
  /// A block that a lookup found this recently is not evicted. 0 is off.
  double shared_evict_grace_s = 0;
  HostConfig host{};
  std::optional<ClusterConfig> cluster{};
  TelemetryConfig telemetry{};
  RecordingConfig recording{};

  bool operator==(const Config&) const = default;
};

/// What a config gets for the keys that it leaves out, where the embedding program knows better.
struct ConfigDefaults {
  std::filesystem::path executable = HostConfig{}.executable;
  std::filesystem::path python = S3Config{}.python;
};

/// Reads the file that KVTIER_CONFIG names or, without it, gives the default: memory (4 GiB, less
/// under a tight cgroup limit) over 50 GiB of disk in the user's cache folder.
KVTIER_API Result<Config> LoadConfig(const ConfigDefaults& defaults = {});

/// Reads a YAML file. Errors name the file and line, and suggest a fix.
KVTIER_API Result<Config> LoadConfig(const std::filesystem::path& file,
                                     const ConfigDefaults& defaults = {});

/// Reads YAML or JSON text that came from no file. Errors name the key's path instead of a line.
KVTIER_API Result<Config> ParseConfig(std::string_view text, const ConfigDefaults& defaults = {});

/// Checks values and how they fit together. Store::Open() calls it.
KVTIER_API Result<> ValidateConfig(const Config& config);

/// YAML from which ParseConfig() gives a valid `config` back, in any working directory and
/// environment. Relative paths become absolute. What has no effect is dropped: a disabled fallback,
/// and the fields that a tier's type does not have.
KVTIER_API std::string FormatConfig(const Config& config);

/// The settings that belong to the pool, and so to its owner, as a user would write them:
/// "storage.tiers" is "dram, nvme", and "storage.tiers[nvme].capacity_gb" is "800". It leaves out
/// paths, tiers that cannot be used, and what is each process's own.
KVTIER_API std::map<std::string, std::string> ListSettings(const Config& config);

}  // namespace kvtier
