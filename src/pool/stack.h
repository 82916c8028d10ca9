#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/counter.h"
#include "kvtier/config.h"
#include "tier/tier.h"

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

/// The usable tiers of a pool, nearest first, and the steps that every path through them shares.
/// Thread-safe.
class Stack {
 public:
  /// Runs while the ops hold their leases. It commits them, and may take the leases over.
  using Publish = std::function<void(std::span<WriteOp* const>)>;

  explicit Stack(std::vector<std::shared_ptr<Tier>> tiers);

  [[nodiscard]] std::span<const std::shared_ptr<Tier>> tiers() const { return tiers_; }
  /// The tier in GPU memory, which is the first if there is one. Else null.
  [[nodiscard]] Tier* gpu_tier() const { return gpu_tier_; }
  /// The first of the other tiers, if it is memory: where blocks are promoted to, and lent from.
  [[nodiscard]] const std::shared_ptr<Tier>& front() const { return front_; }
  /// How many tiers come before the first persistent one.
  [[nodiscard]] size_t memory_depth() const { return memory_depth_; }
  [[nodiscard]] std::span<Tier* const> persistent() const { return persistent_; }

  /// Hashes keys, while tiers fetch the parts of their indexes that they lead to.
  void DigestAll(const Scope& scope, std::span<const std::string_view> keys,
                 std::span<Digest> digests) const;

  /// Sets `found` for each block that any tier has.
  void Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe) const;

  /// Takes ops as far as one tier lets them go, waiting for room until the deadline. An op that is
  /// kReserved already brings its own room. Returns those that are neither stored nor cancelled.
  static std::vector<WriteOp*> Write(Tier& tier, std::vector<WriteOp*> ops, Deadline deadline,
                                     const Publish& publish);

  /// A Publish for copies. No removal can come between its check that each source is still listed
  /// and its commit, so a copy never revives a removed block.
  void CommitCopies(Tier& from, Tier& to, std::span<WriteOp* const> ops, Deadline deadline);

  /// Removes blocks from some tiers, short of syncing. Sets `found` for those that were there.
  Result<> Remove(std::span<const std::shared_ptr<Tier>> tiers, std::span<const Digest> digests,
                  std::span<uint8_t> found, Deadline deadline);

  Result<> Sync(SyncScope scope, Deadline deadline) const;
  [[nodiscard]] uint64_t LostSyncs() const;

 private:
  const std::vector<std::shared_ptr<Tier>> tiers_;
  std::shared_ptr<Tier> front_;
  Tier* gpu_tier_ = nullptr;
  size_t memory_depth_ = 0;
  std::vector<Tier*> persistent_;
  mutable std::atomic<size_t> tiers_asked_ = 1;  // By the last Find(), and so likely by the next.
  std::mutex copy_mutex_;                        // Taken before any tier's lock.
};

/// An op that copies a leased block, apart from its header and its bytes.
WriteOp CopyOf(const Lease& source, Digest digest, Digest parent, ScopeStamp stamp,
               uint32_t header_bytes);

}  // namespace kvtier
