#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_set>
#include <vector>

#include "tier/shared/board.h"
#include "tier/shared/fetch.h"
#include "tier/shared/janitor.h"
#include "tier/tier_counters.h"

namespace kvtier {

struct ObjectTierOptions {
  TierConfig config;
  std::unique_ptr<ObjectStore> store;
  PolicyFactory policy;
  std::vector<Quota> quotas;
  Grace grace;
  BreakerConfig breaker;
  std::chrono::nanoseconds stall{};
  Clock clock;
  /// Whether to ask the store about blocks that the index lacks.
  bool asks = true;
  std::chrono::nanoseconds poll{};  ///< See Board.
};

/// A tier that keeps each block as one object, in a store that other hosts use too. Nothing there
/// can be pinned or reserved, so it is not a Tier: a read or a write is one step. Thread-safe.
class ObjectTier {
 public:
  explicit ObjectTier(ObjectTierOptions options);

  [[nodiscard]] bool usable() const { return gateway_.usable(); }
  /// As Tier::SetDisabled().
  void SetDisabled(bool disabled) { disabled_ = disabled; }
  [[nodiscard]] bool disabled() const { return disabled_; }
  /// Whether blocks are read and written.
  [[nodiscard]] bool serving() const { return usable() && !disabled_; }
  /// Whether a block that Find() lacks may be there all the same.
  [[nodiscard]] bool asks() const { return serving() && (asks_ || !index_.scanned()); }

  /// As Tier::Find(), from what this host knows.
  void Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe);
  /// Asks the store about each block that is not `found` yet, all at once.
  void Inquire(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
               Deadline deadline);

  /// See FetchBlocks(). Only ops with a scope count as hits and misses.
  void Fetch(std::span<FetchOp* const> ops, Deadline deadline, const Opened& opened);
  /// Stores blocks, and evicts for them. `cancel` may set ops to kCancelled, and is called at a
  /// point after which a removal waits for their writes.
  void Publish(std::span<WriteOp* const> ops, Deadline deadline,
               const std::function<void()>& cancel);

  /// Deletes blocks, once no write of them is under way. Sets `found` for those that were there.
  Result<> Erase(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
                 Deadline deadline);
  /// Another host has erased these. Deletes what this one wrote of them before it heard.
  Result<> Retract(std::span<const Digest> digests, Deadline deadline);
  /// Makes writes and deletions durable.
  Result<> Sync(Deadline deadline);

  std::vector<TenantTierStats> TenantStats() { return index_.TenantStats(); }
  TierStats Stats();

  Gateway& gateway() { return gateway_; }
  ObjectIndex& index() { return index_; }
  Janitor& janitor() { return janitor_; }
  Board& board() { return board_; }

 private:
  using DigestSet = std::unordered_set<Digest, Digest::Hash>;

  /// The kWaiting ops that there is room for. The others become kNoRoom.
  std::vector<WriteOp*> Admit(std::span<WriteOp* const> ops, Deadline deadline);
  /// Refuses the ops that continue a chain which has filled the tier, since they would evict its
  /// head.
  void RefuseTails(std::span<WriteOp* const> ops);
  /// Needs the mutex.
  void NoteCut(Digest end);
  Result<> AwaitWritesOf(std::span<const Digest> digests, Deadline deadline);

  const TierConfig config_;
  const bool asks_;
  Gateway gateway_;
  ObjectIndex index_;
  Janitor janitor_;
  Board board_;
  std::mutex mutex_;
  std::list<std::weak_ptr<const DigestSet>> writing_;
  std::deque<Digest> cut_ends_;  // Of the chains that were lately cut short.
  std::atomic<uint64_t> changes_ = 0;
  std::atomic<uint64_t> synced_changes_ = 0;
  std::atomic<bool> disabled_ = false;

  TierCounters counters_;
  Counter stored_bytes_;
};

}  // namespace kvtier
