#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "kvtier/config.h"
#include "policy/partitioned_policy.h"
#include "tier/block_table.h"
#include "tier/chains.h"
#include "tier/extent_allocator.h"
#include "tier/grace.h"
#include "tier/manifest.h"
#include "tier/shares.h"
#include "tier/tier.h"

namespace kvtier {

/// How large a tier may become. Capacity counts payload, so padding and headers come on top.
struct Limits {
  static Limits For(const TierConfig& config);

  bool on_disk = false;
  uint64_t unit_bytes = 0;  ///< Allocations are multiples of this.
  uint64_t capacity_bytes = 0;
  uint64_t high_bytes = 0;
  uint64_t low_bytes = 0;
  /// With a watermark to offload at, these are the watermarks, and the two above are the capacity.
  uint64_t sink_from_bytes = UINT64_MAX;
  uint64_t sink_to_bytes = UINT64_MAX;
  /// Storage grows to the soft size rather than split a block, and to the hard size rather than
  /// evict one.
  uint64_t soft_bytes = 0;
  uint64_t hard_bytes = 0;
  /// For headers and entries of a tier in memory. It stops floods of tiny blocks.
  uint64_t heap_bytes = 0;
  uint64_t min_free_bytes = 0;
  /// How much of a batch goes to one drive before the next has its turn.
  uint64_t stripe_bytes = 0;
};

Shares SharesOf(const TierConfig& config, const std::vector<Quota>& quotas);

/// The addresses of one volume.
struct Space {
  /// Gives up one frame's share of its pages, and frees them after the last.
  void ReleasePages(Extent pages);

  ExtentAllocator free;      ///< Backed by storage, and unused.
  ExtentAllocator unbacked;  ///< Not backed.
  uint64_t backed_bytes = 0;
  /// For each header page with more than one frame in use, how many more.
  std::unordered_map<uint64_t, uint32_t> page_sharers;

  /// What the manifest has yet to hear of: slots with their sequences, and sequences.
  std::vector<std::pair<Slot, uint64_t>> added;
  std::vector<uint64_t> erased;
  /// How many blocks have been committed, and how many of those a sync has settled. The first
  /// counts for whatever an earlier process may have left in the page cache.
  uint64_t commits = 1;
  uint64_t settled_commits = 0;
};

/// What room is wanted for.
struct Need {
  /// Unset if the tier itself must shrink.
  std::optional<Tenant> tenant{};
  uint64_t cost = 0;  ///< See Inventory::CostOf().
  /// The block that a chain is about to be extended from.
  Slot growing = kNoSlot;
  /// The block fits already, and the tier is only on its way down to the low watermark.
  bool draining = false;
};

/// The books of one extent tier: which blocks it has, where, and who holds them. It does no I/O.
/// The caller holds Lock() for everything else.
///
/// An entry is created pinned, may be listed once, and is freed when it is neither.
class Inventory {
 public:
  Inventory(const Limits& limits, size_t volumes, const PolicyFactory& policy, Shares shares,
            Grace grace);
  Inventory(const Inventory&) = delete;
  Inventory& operator=(const Inventory&) = delete;

  [[nodiscard]] std::unique_lock<std::mutex> Lock() { return std::unique_lock(mutex_); }

  /// Counts a block against the capacity, from before its space is found until it is freed.
  void Charge(uint64_t size, uint32_t header_bytes);
  void Refund(uint64_t size, uint32_t header_bytes);
  [[nodiscard]] bool Fits(uint64_t size, uint32_t header_bytes, uint64_t payload_limit) const;
  /// What a block takes of its tenant's quota. Overhead counts where it would run out before the
  /// capacity does, so that a flood of tiny blocks cannot crowd another tenant out.
  [[nodiscard]] uint64_t CostOf(uint64_t size, uint32_t header_bytes) const;

  /// In memory: finds room for `location.header_bytes` in the arena of `Limits::heap_bytes`.
  bool PlaceHeader(Location& location);
  /// Makes an entry for a charged block whose space has been taken.
  Slot Create(Digest digest, ScopeStamp stamp, uint64_t size, uint64_t write_id,
              const Location& location);
  /// Makes a new entry visible, and tells the policy and the manifest.
  void Commit(Slot slot, Digest parent);
  /// Makes visible an entry that came from the manifest. The policy hears of it later.
  void Restore(Slot slot);
  void Unlist(Slot slot);
  /// These two are as in Tier.
  void ReportTo(Journal* journal) { journal_ = journal; }
  Slot Scan(Slot next, std::vector<Departure>& blocks) const;
  /// Evicts the policy's choice. False if it has none; `met_pins` then says if pins stood in the
  /// way.
  bool EvictOne(const Need& need, bool& met_pins);
  /// The same, but the block stays until its departure ends.
  bool DepartOne(const Need& need, bool& met_pins);
  /// See Tier. With `sink`, it also starts the departures that the watermarks call for.
  std::vector<Departure> TakeDepartures(uint64_t max_bytes, bool sink);
  void EndDepartures(std::span<const Departure> blocks);
  [[nodiscard]] uint64_t departing_bytes() const { return departing_bytes_; }
  [[nodiscard]] bool must_sink() const {
    return sinking_ || used_bytes_ - departing_bytes_ > limits_.sink_from_bytes;
  }
  /// Unlists the blocks that match, a slice at a time so that other calls get the lock.
  /// Returns how many.
  uint64_t UnlistIf(std::unique_lock<std::mutex>& lock, const std::function<bool(Slot)>& match);

  void Pin(Slot slot, Lease& lease);
  void Unpin(Slot slot, bool lent = false);
  void Lend() { ++lent_; }
  void Locate(Slot slot, Location& location) const;
  [[nodiscard]] ScopeStamp StampOf(Slot slot) const { return stamps_[table_[slot].scope]; }
  [[nodiscard]] Tenant TenantOf(Slot slot) const { return stamp_tenants_[table_[slot].scope]; }

  void FreeExtents(const Location& location);

  BlockTable& table() { return table_; }
  PartitionedPolicy& policy() { return policy_; }
  Shares& shares() { return shares_; }
  Grace& grace() { return grace_; }
  Chains& chains() { return chains_; }
  Space& space(size_t volume) { return spaces_[volume]; }
  [[nodiscard]] const Limits& limits() const { return limits_; }
  [[nodiscard]] uint64_t BackedBytes() const;
  [[nodiscard]] uint64_t FreeBytes() const;
  [[nodiscard]] uint64_t used_bytes() const { return used_bytes_; }
  /// Pins that calls under way will release soon.
  [[nodiscard]] uint64_t passing_pins() const { return pins_ - lent_; }
  [[nodiscard]] uint64_t uncommitted() const { return uncommitted_; }
  uint64_t NextSequence();
  [[nodiscard]] uint64_t next_sequence() const { return next_sequence_; }
  /// Blocks from this sequence on were written in this run.
  [[nodiscard]] uint64_t first_sequence() const { return first_sequence_; }
  /// Every block below this sequence has been committed or given up.
  [[nodiscard]] uint64_t settled_sequence() const {
    return uncommitted_ > 0 ? oldest_open_ : next_sequence_;
  }
  void CountEvictions(uint64_t blocks) { evictions_ += blocks; }
  void FillStats(TierStats& stats) const;

 private:
  Slot ChooseVictim(const Need& need, bool childless, bool& met_pins);
  Slot VictimOf(Tenant tenant, Slot growing, TimePoint now, bool childless, bool& met_pins);
  void Free(Slot slot);
  uint32_t NumberOf(ScopeStamp stamp);
  [[nodiscard]] uint64_t HeapBytes(uint32_t header_bytes) const;

  std::mutex mutex_;
  const Limits limits_;
  BlockTable table_;
  Shares shares_;
  Grace grace_;
  /// For each tenant whose blocks are all in grace, when the first comes out of it.
  std::vector<TimePoint> graced_until_;
  PartitionedPolicy policy_;
  Chains chains_{table_, policy_};
  std::vector<Space> spaces_;
  ExtentAllocator header_arena_;
  uint64_t header_arena_bytes_ = 0;
  std::unordered_map<Slot, Extents> split_;
  std::vector<ScopeStamp> stamps_;
  std::vector<Tenant> stamp_tenants_;
  std::map<ScopeStamp, uint32_t> stamp_numbers_;
  uint32_t last_stamp_ = 0;
  uint64_t next_sequence_;
  uint64_t first_sequence_ = UINT64_MAX;
  uint64_t oldest_open_ = 0;

  uint64_t used_bytes_ = 0;
  uint64_t heap_bytes_ = 0;
  uint64_t pinned_bytes_ = 0;
  uint64_t pins_ = 0;
  uint64_t lent_ = 0;
  uint64_t uncommitted_ = 0;
  uint64_t evictions_ = 0;
  std::deque<Departure> departures_;  // Those that have not been taken.
  uint64_t departing_bytes_ = 0;
  bool sinking_ = false;
  Journal* journal_ = nullptr;
};

/// Gives up the inventory's lock for a moment, in the middle of long work.
void LetOthersIn(std::unique_lock<std::mutex>& lock);

}  // namespace kvtier
