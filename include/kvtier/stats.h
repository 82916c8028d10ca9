#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvtier/config.h"

namespace kvtier {

/// How long some calls took.
struct Latency {
  static constexpr size_t kBuckets = 24;
  /// From 4 microseconds, doubling, to 17 seconds. The last bucket has no bound.
  static constexpr uint64_t BoundNs(size_t bucket) { return uint64_t{4000} << bucket; }

  /// Each call is counted once, in the first bucket whose bound it did not pass.
  std::array<uint64_t, kBuckets> buckets{};
  uint64_t total_ns = 0;
};

/// One tier's state. Counts are of blocks, and run from the moment the tier was opened.
struct TierStats {
  std::string name;
  TierType type = TierType::kMemory;
  /// "ready", "recovering" (its manifest is loading), "degraded" (a drive is out), "skipped" (it
  /// could not be opened) or "disabled".
  std::string state;
  std::string reason;  ///< Why it is degraded or skipped.
  /// How it reaches its medium, such as "io_uring, direct" or "transparent huge pages".
  std::string access;

  uint64_t capacity_bytes = 0;   ///< 0 when only free space limits it.
  uint64_t used_bytes = 0;       ///< Payload held or reserved.
  uint64_t footprint_bytes = 0;  ///< The same, with padding and headers.
  uint64_t index_bytes = 0;      ///< RAM that the index and the eviction state take.
  uint64_t pinned_bytes = 0;
  uint64_t blocks = 0;

  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t read_bytes = 0;
  uint64_t writes = 0;
  uint64_t written_bytes = 0;
  uint64_t evictions = 0;
  uint64_t corrupt = 0;
  uint64_t io_errors = 0;
  uint64_t recovered = 0;     ///< Found in the manifest at start.
  uint64_t device_reads = 0;  ///< Requests to the drives, after coalescing.
  uint64_t device_writes = 0;
  uint64_t device_written_bytes = 0;  ///< With headers and padding, and after compression.
  uint64_t over_budget = 0;           ///< Kept off the drives by `write_budget_tb_per_day`.
  uint64_t over_budget_bytes = 0;

  uint64_t open_breakers = 0;  ///< Devices that are left out after errors or a stall.
  uint64_t queue_depth = 0;    ///< Being read or written by the owner now.
  Latency read_latency;        ///< Of a batch, whichever process moved it.
  Latency write_latency;
};

/// One tenant's part of one tier.
struct TenantTierStats {
  std::string name;
  uint64_t quota_bytes = 0;  ///< The default tenant's is what the others leave.
  uint64_t used_bytes = 0;
  uint64_t blocks = 0;
  uint64_t evictions = 0;
};

/// One tenant's figures, with the meanings that they have in Stats.
struct TenantStats {
  std::string name;  ///< Empty for the default tenant.
  uint64_t lookup_keys = 0;
  uint64_t lookup_hits = 0;
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t puts = 0;
  uint64_t rejected = 0;
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;
  std::vector<TenantTierStats> tiers;  ///< Those that are open.
};

/// One attached store's figures, with the meanings that they have in Stats.
struct ClientStats {
  uint64_t pid = 0;  ///< 0 if the owner's PID namespace does not have it.
  std::string tenant;
  std::string name_space;  ///< For people to read, and cut short if it is long.
  uint64_t attached_seconds = 0;
  uint64_t lookup_keys = 0;
  uint64_t lookup_hits = 0;
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t puts = 0;
  uint64_t rejected = 0;
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;
};

/// Why the pool rejected blocks.
struct Rejections {
  uint64_t no_room = 0;     ///< No tier could make room within its capacity, floor and quota.
  uint64_t long_chain = 0;  ///< The earlier blocks of its chain fill the tiers.
  uint64_t busy = 0;        ///< The disk's queue stayed full, or the room stayed pinned.
  uint64_t deadline = 0;    ///< The deadline came before a tier had taken it.
  uint64_t hold_limit = 0;  ///< Views and reservations held all the memory that they may.
};

/// What a simulation on a sample of the calls says that lookups would have found in a cache of
/// another size. Only the ratio of the two counts has a meaning.
struct Estimate {
  uint64_t capacity_percent = 0;
  uint64_t capacity_bytes = 0;
  uint64_t lookup_keys = 0;
  uint64_t lookup_hits = 0;
};

/// A node's dealings with its cluster. Counts are of blocks.
struct ClusterStats {
  std::string node_id;
  std::string address;  ///< Where peers reach it.
  std::string master;   ///< The one that it last spoke to.
  /// "joining", "joined", "draining" or "alone" (no master takes it, and only local tiers serve).
  std::string state;
  std::string reason;     ///< Why it is alone.
  std::string transport;  ///< "tcp" or "tls", and ", rdma" if it has that.
  uint64_t nodes = 0;     ///< In the cluster, this one included.
  uint64_t silent_peers = 0;
  uint64_t resyncs = 0;

  uint64_t hits = 0;    ///< Read from peers.
  uint64_t misses = 0;  ///< Asked of peers in vain.
  uint64_t corrupt = 0;
  uint64_t read_bytes = 0;
  uint64_t rdma_read_bytes = 0;
  uint64_t writes = 0;  ///< Sent to peers: puts, replicas and drained blocks.
  uint64_t written_bytes = 0;
  uint64_t served = 0;  ///< Read by peers.
  uint64_t served_bytes = 0;
  uint64_t received = 0;  ///< Sent by peers.
  uint64_t received_bytes = 0;
};

/// Counts of blocks, over all stores that share the pool, since its owner opened it. A store that
/// came through the tenants' socket sees only its own tenant's, and no tiers.
struct Stats {
  /// This process's part: "private" (the pool is not shared), "owner", "attached", or "detached"
  /// (no owner answers, and all figures are 0).
  std::string role;
  /// Why it is detached, or how the owner's config differs from this store's.
  std::string notice;
  std::string version;     ///< The owner's.
  std::string dashboard;   ///< Its address, if the owner serves one.
  uint64_t owner_pid = 0;  ///< As the owner itself knows it.
  uint64_t epoch = 0;      ///< Differs with each new owner.
  uint64_t uptime_seconds = 0;
  bool bypassed = false;  ///< By `kvtier bypass on`.
  uint64_t clients = 0;   ///< Stores that are attached to the owner.

  uint64_t lookup_keys = 0;
  uint64_t lookup_hits = 0;
  uint64_t hits = 0;    ///< Reads that ended kOk.
  uint64_t misses = 0;  ///< Reads that ended any other way.
  uint64_t puts = 0;    ///< Puts that ended kOk, repeats included.
  uint64_t rejected = 0;
  uint64_t read_bytes = 0;     ///< Of the hits.
  uint64_t written_bytes = 0;  ///< Of the puts.
  uint64_t timeouts = 0;
  uint64_t corrupt = 0;
  uint64_t io_errors = 0;
  uint64_t size_mismatches = 0;
  uint64_t promotions = 0;
  uint64_t shared_reads = 0;        ///< Served by another caller's device read.
  uint64_t lost_writes = 0;         ///< Acknowledged, and then refused by every persistent tier.
  uint64_t write_behind_bytes = 0;  ///< Waiting for the disk now.
  uint64_t write_behind_limit_bytes = 0;
  uint64_t dropped_log_lines = 0;  ///< Repeats that the owner's process did not write.
  Rejections rejections;
  Latency lookup_latency;  ///< Of one lookup in 16, and without an attached store's round trip.
  Latency get_latency;
  Latency put_latency;
  std::vector<TierStats> tiers;  ///< In the config's order; then the fallback, if it was tried.
  /// Empty unless the config has some; then the default is first.
  std::vector<TenantStats> tenants;
  std::vector<ClientStats> attached;  ///< The oldest 256 of the `clients`.
  std::vector<Estimate> estimates;    ///< Empty unless the owner has telemetry.
  std::optional<ClusterStats> cluster;
};

}  // namespace kvtier
