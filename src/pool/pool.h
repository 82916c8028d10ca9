#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "kvtier/config.h"
#include "kvtier/stats.h"
#include "pool/hold.h"
#include "pool/liaison.h"
#include "pool/mover.h"
#include "pool/namespace_book.h"
#include "pool/observer.h"
#include "pool/reader.h"
#include "pool/removal_log.h"
#include "pool/stack.h"
#include "pool/tally.h"
#include "pool/writer.h"

namespace kvtier {

/// What all the namespaces of one set of tiers share. Sessions do the work. Thread-safe.
class Pool {
 public:
  /// At least one slot must have a tier. `log` is destroyed after the persistent tiers.
  Pool(const Config& config, std::vector<TierSlot> slots, std::unique_ptr<RemovalLog> log);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// `tenant` is empty, or one of the config's.
  Tally& TallyOf(std::string_view tenant) { return tallies_[IndexOf(tenant)]; }
  Stats GetStats();
  /// Only what one tenant may know.
  Stats GetStats(std::string_view tenant);
  /// From now on, GetStats() lets `fill` add what a layer above knows. It is called on any thread,
  /// for as long as the pool lasts.
  void AddToStats(std::function<void(Stats&)> fill);
  CallTimes& times() { return times_; }
  /// A token that all the readers of a scope hold.
  std::shared_ptr<const void> JoinReaders(uint64_t scope_id);

  /// Removes blocks from this host's tiers, durably. Sets `found` for those that were there.
  Result<> RemoveLocally(ScopeStamp stamp, std::span<const Digest> digests,
                         std::span<uint8_t> found, Deadline deadline);
  /// Does on this host all that follows from raising a scope's generation above `cleared`.
  Result<> FinishClear(ScopeStamp cleared, Deadline deadline);
  /// Follows a clear that was made elsewhere, unless this pool's generation is as high.
  void LearnOfClear(ScopeStamp raised, Deadline deadline);
  /// A token that a removal holds from before it reads its scope's generation until it is noted.
  std::shared_ptr<const void> BeginRemoval();
  /// Waits for those that have begun.
  Result<> AwaitRemovals(Deadline deadline);

  /// Keeps something that works on the pool, and destroys it first. Not thread-safe.
  void Keep(std::shared_ptr<void> worker) { workers_.push_back(std::move(worker)); }

  /// Why the store is in memory alone though its config has a disk; empty otherwise.
  [[nodiscard]] std::string DiskProblem() const;
  /// The capacity of the first tier in host memory, or 0.
  [[nodiscard]] uint64_t memory_bytes() const { return memory_bytes_; }
  [[nodiscard]] uint64_t gpu_bytes() const { return gpu_bytes_; }
  [[nodiscard]] const Timeouts& timeouts() const { return timeouts_; }
  RemovalLog& log() { return *log_; }
  NamespaceBook& namespaces() { return namespaces_; }
  [[nodiscard]] std::span<const TierSlot> slots() const { return slots_; }
  Stack& stack() { return stack_; }
  Reader& reader() { return reader_; }
  Writer& writer() { return writer_; }
  Mover& mover() { return mover_; }
  Observers& observers() { return observers_; }
  /// One for each shared tier.
  std::deque<Liaison>& liaisons() { return liaisons_; }
  [[nodiscard]] const std::shared_ptr<HoldBudget>& hold_budget() const { return hold_budget_; }
  /// Rises with each clear, which tells sessions to look at their generation again.
  [[nodiscard]] uint64_t clears() const { return clears_; }

 private:
  [[nodiscard]] size_t IndexOf(std::string_view tenant) const;
  std::vector<TenantStats> GetTenantStats();

  const Timeouts timeouts_;
  const std::unique_ptr<RemovalLog> log_;
  const std::vector<TierSlot> slots_;
  const uint64_t memory_bytes_;
  const uint64_t gpu_bytes_;
  const std::vector<std::string> tenants_;
  std::vector<Tally> tallies_;
  NamespaceBook namespaces_;
  CallTimes times_;
  const TimePoint opened_ = Now();
  std::mutex fillers_mutex_;
  std::vector<std::function<void(Stats&)>> fillers_;
  Observers observers_;
  Stack stack_;
  Mover mover_;
  Reader reader_;
  Writer writer_;
  const std::shared_ptr<HoldBudget> hold_budget_;
  std::atomic<uint64_t> clears_ = 0;
  std::mutex readers_mutex_;
  std::map<uint64_t, std::weak_ptr<const void>> readers_;
  std::mutex removing_mutex_;
  std::vector<std::weak_ptr<const void>> removing_;
  std::deque<Liaison> liaisons_;  // Destroyed early, since they and the janitors use the rest.
  std::vector<std::shared_ptr<void>> workers_;
};

}  // namespace kvtier
