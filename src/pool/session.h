#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "kvtier/store.h"
#include "pool/pool.h"

namespace kvtier {

/// One namespace's use of a pool. It has Store's operations, with Store's meanings, and takes
/// arguments that have been checked. Thread-safe.
class Session {
 public:
  /// A lent block, or why there is none.
  struct Loan {
    Status status = Status::kMiss;
    std::unique_ptr<Hold> hold;
  };

  Session(std::shared_ptr<Pool> pool, std::string tenant, std::string name_space);

  /// The deadline of a call that starts now and moves `bytes`.
  [[nodiscard]] Deadline DeadlineFor(uint64_t bytes) const;
  [[nodiscard]] Deadline FlushDeadline(uint64_t bytes) const;
  [[nodiscard]] Deadline RemoveDeadline(Keys keys) const {
    return FlushDeadline(keys.size() * CostOf(0));
  }
  /// What a batch counts for in a deadline: its bytes, and something for each block.
  static uint64_t CostOf(const BufferList& buffers);
  static uint64_t CostOf(uint64_t block_bytes) { return block_bytes + 16 * kKiB; }

  size_t Lookup(Keys keys);
  /// kOk or kMiss for each key.
  Statuses Find(Keys keys, Probe probe);
  /// `write_ids` is empty, or has one for each key.
  Statuses Get(Keys keys, const BufferList& buffers, ReadMode mode, std::span<uint64_t> write_ids,
               Deadline deadline);
  Statuses Put(Keys keys, const BufferList& buffers, const Lineage& lineage, Deadline deadline);
  /// Brings blocks into the front tier, if there is one.
  void Warm(Keys keys, const std::atomic<bool>& stop = false);

  std::vector<Loan> Pin(Keys keys);
  std::vector<Loan> Reserve(Keys keys, std::span<const uint64_t> sizes, const Lineage& lineage);
  /// A null hold is kRejected. The caller destroys the others afterwards.
  Statuses Commit(std::span<const std::unique_ptr<Hold>> holds);
  [[nodiscard]] bool Owns(const Hold& hold) const { return hold.intent.session == id_; }

  Statuses Remove(Keys keys, Deadline deadline);
  Result<> Clear();
  /// Fails with kUnavailable if there were puts, and no disk tier could be opened.
  Result<> Flush();
  Stats GetStats() { return pool_->GetStats(); }

 private:
  std::shared_ptr<const Scope> CurrentScope();
  /// A Wanted, with no buffer, for each key.
  std::vector<Wanted> WantAll(const Scope& scope, Keys keys);
  /// The size of each block in the nearest tier that has it, or 0.
  std::vector<uint64_t> SizesOf(std::span<const Wanted> blocks);
  /// Ops, without bytes, for keys [first, first + sizes.size()) of a put.
  std::vector<WriteOp> NewWrites(const Scope& scope, Keys keys, size_t first,
                                 std::span<const uint64_t> sizes, const Lineage& lineage);
  void PinWindow(const Scope& scope, Keys keys, std::span<Loan> loans);
  void LendInPlace(const Scope& scope, std::vector<Wanted>& blocks, std::vector<Loan*>& loans,
                   Deadline deadline);
  /// Ends a put, which under strict durability is when its blocks are synced. `lost_syncs` is the
  /// stack's count from before it began.
  void FinishPut(std::span<Status> statuses, uint64_t lost_syncs, Deadline deadline);
  Result<> SyncWrites(Deadline deadline);
  Result<> AwaitRecovery(Deadline deadline);
  /// How many of this namespace's blocks, and how many syncs, have been lost so far.
  std::pair<uint64_t, uint64_t> Losses();

  const std::shared_ptr<Pool> pool_;
  const uint64_t id_;
  std::atomic<bool> put_since_flush_ = false;
  std::mutex mutex_;
  std::shared_ptr<const Scope> scope_;
  uint64_t clears_seen_ = UINT64_MAX;
  std::pair<uint64_t, uint64_t> losses_reported_;
};

}  // namespace kvtier
