#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tier/chains.h"
#include "tier/grace.h"
#include "tier/shared/names.h"
#include "tier/tier.h"

namespace kvtier {

/// A block's object, as this host last saw it.
struct Sighting {
  BlockId id;
  uint64_t stored_bytes = 0;
  uint64_t modified_ns = 0;
  Digest parent{};
  uint64_t own_write_id = 0;  ///< If this host wrote it.
};

/// Why a block is not to be taken for granted.
enum class Doubt : uint8_t {
  kNone,
  kGone,     ///< It was removed, or a read did not find it.
  kDamaged,  ///< A read failed its checks a moment ago.
  kSuspect,  ///< One did some time ago. The fault may have been the network's.
};

/// What one host knows of a shared tier, which others change without telling it. So each piece of
/// news says when it was asked for, and the later of two wins. It does no I/O. Thread-safe.
class ObjectIndex {
 public:
  /// More blocks than this are still found, but by asking, and do not count towards the capacity.
  static constexpr uint64_t kMaxBlocks = uint64_t{1} << 24;

  ObjectIndex(const PolicyFactory& policy, Shares shares, Grace grace);

  /// As Tier::Find(). With kUse the digests are a chain, which links up blocks that a scan found.
  void Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe);
  void FindOrphans(const Finder& find);
  std::optional<Sighting> Get(Digest digest);
  Doubt DoubtOf(Digest digest);

  /// `intact` says that they were read or written whole, and not merely seen.
  void Add(std::span<const Sighting> sightings, TimePoint asked, bool intact);
  void Drop(std::span<const Digest> digests, TimePoint asked, Doubt doubt);

  /// Between these two, blocks that leave are remembered, so that the scan does not bring them
  /// back.
  void BeginScan();
  /// Takes all that a listing found, or nothing if it failed.
  void EndScan(std::optional<std::vector<Sighting>> all);
  [[nodiscard]] bool scanned() const { return scanned_; }

  /// These take up to `limit` blocks out of the index: those that match; or those that must go for
  /// each tenant to be within its quota and the tier within `keep_bytes`.
  std::vector<Sighting> TakeIf(const std::function<bool(const Sighting&)>& match, size_t limit);
  std::vector<Sighting> TakeVictims(uint64_t keep_bytes, size_t limit);

  [[nodiscard]] bool CouldHold(uint64_t scope_id, uint64_t bytes);
  [[nodiscard]] uint64_t stored_bytes() const { return stored_bytes_; }
  void FillStats(TierStats& stats);
  std::vector<TenantTierStats> TenantStats();

 private:
  struct Doubted {
    TimePoint since;
    bool damaged = false;
  };

  /// Calls `visit` with each listed slot until it returns false, a slice at a time under the lock.
  void ForEachListed(const std::function<bool(Slot)>& visit);
  void AddOne(const Sighting& sighting, TimePoint asked, bool intact);
  [[nodiscard]] Sighting SightingOf(Slot slot) const;
  [[nodiscard]] Tenant TenantOf(Slot slot) const;
  Sighting Take(Slot slot);
  Slot VictimOf(Tenant tenant);

  std::mutex mutex_;
  /// An entry's `offset` is the stored size, `sequence` the time of writing, and `header_at` when
  /// the latest news of it was asked for.
  BlockTable table_;
  Shares shares_;
  Grace grace_;
  PartitionedPolicy policy_;
  Chains chains_{table_, policy_};
  std::vector<ScopeStamp> stamps_;
  std::map<ScopeStamp, uint32_t> stamp_numbers_;
  std::unordered_map<Digest, Doubted, Digest::Hash> doubts_;
  std::deque<std::pair<Digest, TimePoint>> doubt_order_;
  std::optional<TimePoint> scan_start_;
  std::unordered_set<Digest, Digest::Hash> left_during_scan_;
  std::atomic<bool> scanned_ = false;
  std::atomic<uint64_t> stored_bytes_ = 0;
  uint64_t recovered_ = 0;
  uint64_t evictions_ = 0;
};

}  // namespace kvtier
