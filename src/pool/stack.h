#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/counter.h"
#include "kvtier/config.h"
#include "pool/level.h"
#include "pool/remote.h"
#include "pool/removals.h"

namespace kvtier {

/// No step of a call holds more blocks than this, or more bytes unless one block is larger.
inline constexpr size_t kWindowBlocks = 1024;
inline constexpr uint64_t kWindowBytes = 256 * kMiB;

/// Calls `visit` with the first index and the length of each window of `count` blocks.
template <typename SizeOf, typename Visit>
void ForEachWindow(size_t count, uint64_t max_bytes, SizeOf size_of, Visit visit) {
  for (size_t first = 0, end = 0; first < count; first = end) {
    uint64_t bytes = size_of(end++);
    while (end < count && end - first < kWindowBlocks && (bytes += size_of(end)) <= max_bytes)
      ++end;
    visit(first, end - first);
  }
}

/// What tells whether the source of a copy has been removed: the tier on which the copy has a
/// lease, or else a watch.
struct Origin {
  // NOLINTBEGIN(*-explicit-constructor, *-explicit-conversions)
  Origin(Tier& its_tier) : tier(&its_tier) {}
  Origin(const Removals::Watch& its_watch) : watch(&its_watch) {}
  // NOLINTEND(*-explicit-constructor, *-explicit-conversions)

  void CancelStaleCopies(std::span<WriteOp* const> copies) const {
    tier != nullptr ? tier->CancelStaleCopies(copies) : watch->CancelStaleCopies(copies);
  }

  Tier* tier = nullptr;
  const Removals::Watch* watch = nullptr;
};

/// The usable tiers of a pool, nearest first, and the steps that every path through them shares.
/// Thread-safe.
class Stack {
 public:
  /// Runs while the ops hold their leases. It commits them, and may take the leases over.
  using Publish = std::function<void(std::span<WriteOp* const>)>;

  /// Gives ops to one level, and returns those that it did not take.
  using Offer = std::function<std::vector<WriteOp*>(const Level&, const std::vector<WriteOp*>&)>;

  Stack(std::span<const TierSlot> slots, const Config& config);

  [[nodiscard]] std::span<const Level> levels() const { return levels_; }
  [[nodiscard]] const Level& LevelOf(const Tier& tier) const {
    return *std::ranges::find(levels_, &tier, &Level::local);
  }
  [[nodiscard]] const Route& entry() const { return entry_; }
  /// Whether every put tries the first level first, so that room there can be lent beforehand.
  [[nodiscard]] bool enters_at_top() const;
  [[nodiscard]] std::span<ObjectTier* const> shared() const { return shared_; }
  Removals& removals() { return removals_; }
  /// Null outside a cluster. It is set before the pool is used.
  [[nodiscard]] Remote* remote() const { return remote_; }
  void SetRemote(Remote* remote) { remote_ = remote; }
  [[nodiscard]] const Level& peers() const { return peers_; }
  /// Whether a read that misses in memory has anywhere else to look.
  [[nodiscard]] bool goes_below_memory() const {
    return memory_depth_ < levels_.size() || remote_ != nullptr;
  }

  /// Those of this host.
  [[nodiscard]] std::span<const std::shared_ptr<Tier>> tiers() const { return tiers_; }
  /// The tier in GPU memory, which is the first if there is one. Else null.
  [[nodiscard]] Tier* gpu_tier() const { return gpu_tier_; }
  /// The first of the other tiers, if it is memory: where blocks are promoted to, and lent from.
  [[nodiscard]] const std::shared_ptr<Tier>& front() const { return front_; }
  /// How many levels come before the first persistent one. They are also the first of tiers().
  [[nodiscard]] size_t memory_depth() const { return memory_depth_; }
  /// This host's disk tiers.
  [[nodiscard]] std::span<Tier* const> persistent() const { return persistent_; }

  /// While it is bypassed, nothing is found, read or put. Removals and copies between tiers go on.
  void SetBypassed(bool bypassed) { bypassed_ = bypassed; }
  [[nodiscard]] bool bypassed() const { return bypassed_; }

  /// Hashes keys, while tiers fetch the parts of their indexes that they lead to.
  void DigestAll(const Scope& scope, std::span<const std::string_view> keys,
                 std::span<Digest> digests) const;

  /// Sets `found` for each block that any tier is known to have.
  void Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe) const;
  /// Whether other hosts may have stored blocks that Find() does not know of.
  [[nodiscard]] bool asks() const { return !bypassed() && (remote_ != nullptr || asks_shared()); }
  [[nodiscard]] bool asks_shared() const { return std::ranges::any_of(shared_, &ObjectTier::asks); }
  /// Asks the cluster and the shared tiers about the blocks that are not `found` yet.
  void Inquire(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
               Deadline deadline) const;

  /// Offers ops to a route's levels in turn, and returns those that none took. In a group, a chain
  /// goes first to the tier that has its parent, and a new one to the tier that is furthest behind
  /// its weight.
  std::vector<WriteOp*> Place(const Route& route, std::vector<WriteOp*> ops, const Offer& offer);

  /// Takes ops as far as one tier lets them go, waiting for room until the deadline. An op that is
  /// kReserved already brings its own room. Returns those that are neither stored nor cancelled.
  static std::vector<WriteOp*> Write(Tier& tier, std::vector<WriteOp*> ops, Deadline deadline,
                                     const Publish& publish);

  /// A Publish for copies. No removal can come between its check that each source is still listed
  /// and its commit, so a copy never revives a removed block.
  void CommitCopies(const Origin& from, Tier& to, std::span<WriteOp* const> ops, Deadline deadline);
  /// Write() for copies, to any level. With `rising_from` they are promotions: see Vacate().
  std::vector<WriteOp*> CopyTo(const Origin& from, const Level& to, std::vector<WriteOp*> ops,
                               Deadline deadline, const Level* rising_from = nullptr);
  /// Takes from `level` the copies that are stored above it now, if it promotes by moving. They
  /// must still be pinned there, or one could move down in between, and be lost from both.
  static void Vacate(const Level& level, std::span<WriteOp* const> copies);

  /// Removes blocks from some tiers, short of syncing. Sets `found` for those that were there.
  Result<> Remove(std::span<const std::shared_ptr<Tier>> tiers, std::span<const Digest> digests,
                  std::span<uint8_t> found, Deadline deadline);

  /// These three are about this host's drives.
  [[nodiscard]] Result<> AwaitRecovery(Deadline deadline) const;
  Result<> Sync(SyncScope scope, Deadline deadline) const;
  [[nodiscard]] uint64_t LostSyncs() const;

 private:
  std::vector<std::vector<WriteOp*>> Spread(std::span<const Level* const> group,
                                            std::span<WriteOp* const> ops);

  const std::vector<Level> levels_;
  const Route entry_;
  const Level peers_;
  Remote* remote_ = nullptr;
  std::vector<std::shared_ptr<Tier>> tiers_;
  std::vector<ObjectTier*> shared_;
  Removals removals_;
  std::mutex spread_mutex_;
  std::vector<double>
      spread_;  // For each level in a group: the bytes it was given, over its weight.
  std::shared_ptr<Tier> front_;
  Tier* gpu_tier_ = nullptr;
  size_t memory_depth_ = 0;
  std::atomic<bool> bypassed_ = false;
  std::vector<Tier*> persistent_;
  mutable std::atomic<size_t> tiers_asked_ = 1;  // By the last Find(), and so likely by the next.
  std::mutex copy_mutex_;                        // Taken before any tier's lock.
};

/// Whether a write needs no other tier.
bool IsSettled(const WriteOp* op);

/// An op that copies a leased block, apart from its header and its bytes.
WriteOp CopyOf(const Lease& source, Digest digest, Digest parent, ScopeStamp stamp,
               uint32_t header_bytes);

}  // namespace kvtier
