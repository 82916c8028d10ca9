#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "kvtier/stats.h"

// The one list of each struct's fields. The host protocol, the Python dict, the JSON and the
// metrics are all made from it: `visit` gets a field's name, the member, and what it is among the
// metrics.

namespace kvtier {

struct Metric {
  enum class Kind : uint8_t {
    kNone,
    kLabel,    ///< It labels the struct's other metrics. `text` is the label's name.
    kInfo,     ///< A label of the struct's one `info` metric.
    kCounter,  ///< For a struct of counters, its fields' names are the values of a `reason` label.
    kGauge,
    kHistogram,
    kGroup,  ///< Structs with metrics of their own. `text` goes into their names.
  };

  static constexpr Metric None() { return {}; }
  static constexpr Metric Label(const char* name) { return {Kind::kLabel, name}; }
  static constexpr Metric Info() { return {Kind::kInfo}; }
  static constexpr Metric Count(const char* help) { return {Kind::kCounter, help}; }
  static constexpr Metric Gauge(const char* help) { return {Kind::kGauge, help}; }
  static constexpr Metric Time(const char* help) { return {Kind::kHistogram, help}; }
  static constexpr Metric Group(const char* prefix) { return {Kind::kGroup, prefix}; }

  Kind kind = Kind::kNone;
  const char* text = "";
};

/// Begins the list of a struct's fields, which serves it whether it is const or not.
#define KVTIER_STATS_FIELDS(Type)                            \
  template <typename Struct, typename Visit>                 \
    requires std::same_as<std::remove_const_t<Struct>, Type> \
  void ForEachField(Struct& s, Visit visit)
#define KVTIER_STAT(member, metric) visit(#member, s.member, Metric::metric)

KVTIER_STATS_FIELDS(Latency) {
  KVTIER_STAT(buckets, None());
  KVTIER_STAT(total_ns, None());
}

KVTIER_STATS_FIELDS(TierStats) {
  KVTIER_STAT(name, Label("tier"));
  KVTIER_STAT(type, Info());
  KVTIER_STAT(state, Info());
  KVTIER_STAT(reason, Info());
  KVTIER_STAT(access, Info());
  KVTIER_STAT(capacity_bytes, Gauge("Payload that it may hold; 0 if only free space limits it."));
  KVTIER_STAT(used_bytes, Gauge("Payload held or reserved."));
  KVTIER_STAT(footprint_bytes, Gauge("Payload with its padding and headers."));
  KVTIER_STAT(index_bytes, Gauge("RAM that the index and the eviction state take."));
  KVTIER_STAT(pinned_bytes, Gauge("Payload that is in use, and cannot be evicted."));
  KVTIER_STAT(blocks, Gauge("Blocks held."));
  KVTIER_STAT(hits, Count("Blocks read from the tier."));
  KVTIER_STAT(misses, Count("Blocks asked of the tier in vain."));
  KVTIER_STAT(read_bytes, Count("Payload read from the tier."));
  KVTIER_STAT(writes, Count("Blocks stored in the tier."));
  KVTIER_STAT(written_bytes, Count("Payload stored in the tier."));
  KVTIER_STAT(evictions, Count("Blocks given up for room."));
  KVTIER_STAT(corrupt, Count("Blocks that failed verification."));
  KVTIER_STAT(io_errors, Count("Failures of the tier's devices."));
  KVTIER_STAT(recovered, Count("Blocks found in the manifest at start."));
  KVTIER_STAT(device_reads, Count("Read requests to the devices."));
  KVTIER_STAT(device_writes, Count("Write requests to the devices."));
  KVTIER_STAT(device_written_bytes, Count("Bytes sent to the devices, with headers and padding."));
  KVTIER_STAT(over_budget, Count("Blocks that the write budget kept off the tier."));
  KVTIER_STAT(over_budget_bytes, Count("Payload that the write budget kept off the tier."));
  KVTIER_STAT(open_breakers, Gauge("Devices that are left out after errors or a stall."));
  KVTIER_STAT(queue_depth, Gauge("Blocks that the owner is reading or writing now."));
  KVTIER_STAT(read_latency, Time("Time to read a batch from the tier."));
  KVTIER_STAT(write_latency, Time("Time to write a batch to the tier."));
}

KVTIER_STATS_FIELDS(TenantTierStats) {
  KVTIER_STAT(name, Label("tier"));
  KVTIER_STAT(quota_bytes, Gauge("The tenant's quota of the tier."));
  KVTIER_STAT(used_bytes, Gauge("The tenant's payload in the tier."));
  KVTIER_STAT(blocks, Gauge("The tenant's blocks in the tier."));
  KVTIER_STAT(evictions, Count("The tenant's blocks given up for room."));
}

/// The fields that a Tally fills in, wherever they are.
template <typename Struct, typename Visit>
void ForEachTallied(Struct& s, Visit& visit) {
  KVTIER_STAT(lookup_keys, Count("Keys looked up."));
  KVTIER_STAT(lookup_hits, Count("Keys in the leading runs that lookups found."));
  KVTIER_STAT(hits, Count("Blocks read."));
  KVTIER_STAT(misses, Count("Blocks whose reads failed, for any reason."));
  KVTIER_STAT(puts, Count("Blocks put, repeats included."));
  KVTIER_STAT(rejected, Count("Blocks whose calls ended REJECTED."));
  KVTIER_STAT(read_bytes, Count("Payload that reads delivered."));
  KVTIER_STAT(written_bytes, Count("Payload put, repeats included."));
}

KVTIER_STATS_FIELDS(TenantStats) {
  KVTIER_STAT(name, Label("tenant"));
  ForEachTallied(s, visit);
  KVTIER_STAT(tiers, Group("tier"));
}

KVTIER_STATS_FIELDS(ClientStats) {
  KVTIER_STAT(pid, None());
  KVTIER_STAT(tenant, None());
  KVTIER_STAT(name_space, None());
  KVTIER_STAT(attached_seconds, None());
  ForEachTallied(s, visit);
}

KVTIER_STATS_FIELDS(Rejections) {
  KVTIER_STAT(no_room, None());
  KVTIER_STAT(long_chain, None());
  KVTIER_STAT(busy, None());
  KVTIER_STAT(deadline, None());
  KVTIER_STAT(hold_limit, None());
}

KVTIER_STATS_FIELDS(Estimate) {
  KVTIER_STAT(capacity_percent, Label("capacity_percent"));
  KVTIER_STAT(capacity_bytes, Gauge("The capacity that is simulated."));
  KVTIER_STAT(lookup_keys, Count("Keys looked up, as the simulation's sample has it."));
  KVTIER_STAT(lookup_hits, Count("Those that a cache of this size would have found."));
}

KVTIER_STATS_FIELDS(ClusterStats) {
  KVTIER_STAT(node_id, Info());
  KVTIER_STAT(address, Info());
  KVTIER_STAT(master, Info());
  KVTIER_STAT(state, Info());
  KVTIER_STAT(reason, Info());
  KVTIER_STAT(transport, Info());
  KVTIER_STAT(nodes, Gauge("Nodes in the cluster, this one included."));
  KVTIER_STAT(silent_peers, Gauge("Peers that do not answer."));
  KVTIER_STAT(resyncs, Count("Times that the node sent the master its whole list of blocks."));
  KVTIER_STAT(hits, Count("Blocks read from peers."));
  KVTIER_STAT(misses, Count("Blocks asked of peers in vain."));
  KVTIER_STAT(corrupt, Count("Blocks from peers that failed verification."));
  KVTIER_STAT(read_bytes, Count("Payload read from peers."));
  KVTIER_STAT(rdma_read_bytes, Count("Payload read from peers over RDMA."));
  KVTIER_STAT(writes, Count("Blocks sent to peers."));
  KVTIER_STAT(written_bytes, Count("Payload sent to peers."));
  KVTIER_STAT(served, Count("Blocks that peers read here."));
  KVTIER_STAT(served_bytes, Count("Payload that peers read here."));
  KVTIER_STAT(received, Count("Blocks that peers sent here."));
  KVTIER_STAT(received_bytes, Count("Payload that peers sent here."));
}

KVTIER_STATS_FIELDS(Stats) {
  KVTIER_STAT(role, None());
  KVTIER_STAT(notice, None());
  KVTIER_STAT(version, Info());
  KVTIER_STAT(dashboard, None());
  KVTIER_STAT(owner_pid, None());
  KVTIER_STAT(epoch, None());
  KVTIER_STAT(uptime_seconds, Gauge("Time since the owner opened the pool."));
  KVTIER_STAT(bypassed, Gauge("1 while the store is bypassed by command."));
  KVTIER_STAT(clients, Gauge("Stores that are attached to the owner."));
  ForEachTallied(s, visit);
  KVTIER_STAT(timeouts, Count("Blocks whose calls ended TIMEOUT."));
  KVTIER_STAT(corrupt, Count("Blocks whose reads ended CORRUPT."));
  KVTIER_STAT(io_errors, Count("Blocks whose calls ended IO_ERROR."));
  KVTIER_STAT(size_mismatches, Count("Blocks whose reads ended SIZE_MISMATCH."));
  KVTIER_STAT(promotions, Count("Blocks copied to a nearer tier after a hit."));
  KVTIER_STAT(shared_reads, Count("Blocks served by another caller's device read."));
  KVTIER_STAT(lost_writes, Count("Acknowledged blocks that no persistent tier would take."));
  KVTIER_STAT(write_behind_bytes, Gauge("Payload that waits in memory for the disk."));
  KVTIER_STAT(write_behind_limit_bytes, Gauge("The most that may wait there."));
  KVTIER_STAT(dropped_log_lines, Count("Repeated log lines that were not written."));
  KVTIER_STAT(rejections, Count("Blocks that were rejected, by reason."));
  KVTIER_STAT(lookup_latency, Time("Time of a lookup in the owner, for one lookup in 16."));
  KVTIER_STAT(get_latency, Time("Time of a get."));
  KVTIER_STAT(put_latency, Time("Time of a put."));
  KVTIER_STAT(tiers, Group("tier"));
  KVTIER_STAT(tenants, Group("tenant"));
  KVTIER_STAT(attached, None());
  KVTIER_STAT(estimates, Group("estimate"));
  KVTIER_STAT(cluster, Group("cluster"));
}

}  // namespace kvtier
