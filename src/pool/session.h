#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "pool/backend.h"
#include "pool/pool.h"

namespace kvtier {

/// One namespace's use of a pool in this process.
class Session final : public Backend {
 public:
  /// `tenant` must be one of the pool's. Views and reservations draw on `hold_budget`, or else on
  /// the pool's.
  Session(std::shared_ptr<Pool> pool, std::string tenant, std::string name_space,
          const std::shared_ptr<HoldBudget>& hold_budget = nullptr);

  size_t Lookup(Keys keys) override { return Lookup(keys, deadlines().Call()); }
  Statuses Find(Keys keys, Probe probe) override {
    return Find(keys, probe, deadlines().Call(keys.size() * kKiB));
  }
  Statuses Get(Keys keys, Buffers buffers, ReadMode mode, std::span<uint64_t> write_ids,
               Deadline deadline) override;
  Statuses Put(Keys keys, Buffers buffers, const Lineage& lineage, Deadline deadline) override;
  void Warm(Keys keys, const std::atomic<bool>& stop) override;
  std::vector<Loan> PinInPlace(Keys keys) override;
  std::vector<Loan> ReserveInPlace(Keys keys, std::span<const uint64_t> sizes,
                                   const Lineage& lineage) override;
  Statuses Commit(std::span<const std::unique_ptr<Hold>> holds, Deadline deadline) override;
  Statuses Remove(Keys keys, Deadline deadline) override;
  Result<> Clear(Deadline deadline) override;
  /// The same for any scopes at all, with one wait for other hosts.
  Result<> Clear(std::span<const uint64_t> scope_ids, Deadline deadline);
  Result<> Flush() override;
  Stats GetStats() override { return pool_->GetStats(); }

  // The deadlines of these bound only their questions to other hosts.
  size_t Lookup(Keys keys, Deadline deadline);
  Statuses Find(Keys keys, Probe probe, Deadline deadline);

  /// Flush(), without the cluster.
  Result<> FlushLocally();

  // The steps of a get and a put, for a caller whose bytes another process moves.
  Pool& pool() { return *pool_; }
  SessionTally& tally() { return tally_; }
  std::shared_ptr<const Scope> CurrentScope();
  /// A Wanted, with no buffer, for each key.
  std::vector<Wanted> WantAll(const Scope& scope, Keys keys);
  /// The size of each block in the nearest tier that has it, or 0.
  std::vector<uint64_t> SizesOf(const Scope& scope, std::span<const Wanted> blocks,
                                Deadline deadline);
  /// PinInPlace(), but for the counting.
  std::vector<Loan> PinUncounted(Keys keys);
  /// Whether other stores may read this namespace too. Each counts as a reader until it has shown,
  /// as an engine's scheduler does, that it only looks up. Asking counts as reading.
  bool SharesReads();
  /// Ops, without bytes, for the blocks of a put.
  std::vector<WriteOp> NewWrites(const Scope& scope, Keys keys, std::span<const uint64_t> sizes,
                                 const Lineage& lineage);
  /// Ends a put, which under strict durability is when its blocks are synced. `lost_syncs` is the
  /// stack's count from before it began.
  void FinishPut(std::span<Status> statuses, uint64_t lost_syncs, Deadline deadline);

 private:
  /// Stores one window, here or on the nodes that the cluster chooses.
  void PutAnywhere(std::span<WriteOp> ops, std::span<Status> statuses, Deadline deadline);
  void PinWindow(const Scope& scope, Keys keys, std::span<Loan> loans);
  void LendInPlace(const Scope& scope, std::vector<Wanted>& blocks, std::vector<Loan*>& loans,
                   Deadline deadline);
  Result<> SyncWrites(Deadline deadline);

  /// How many of this namespace's blocks, and how many syncs, have been lost so far.
  std::pair<uint64_t, uint64_t> Losses();

  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<HoldBudget> hold_budget_;
  std::atomic<bool> put_since_flush_ = false;
  std::mutex mutex_;
  std::shared_ptr<const Scope> scope_;
  SessionTally tally_;
  std::shared_ptr<const void> readers_;
  std::atomic<uint32_t> unread_lookups_ = 0;
  uint64_t clears_seen_ = UINT64_MAX;
  std::pair<uint64_t, uint64_t> losses_reported_;
  TimePoint peers_losses_reported_ = Now();
  const uint64_t id_ = Hold::NewLenderId();
};

}  // namespace kvtier
