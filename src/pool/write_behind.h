#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <thread>
#include <vector>

#include "pool/deadlines.h"
#include "pool/mover.h"
#include "pool/stack.h"

namespace kvtier {

/// Writes acknowledged blocks through from memory, in order, until a persistent tier has them. From
/// there the Mover takes them on.
/// A queued block stays pinned, so it cannot be evicted before it is written. Thread-safe.
class WriteBehind {
 public:
  /// A share of the queue's bound. What is not spent goes back when it is destroyed.
  class Credit {
   public:
    Credit(WriteBehind& queue, uint64_t bytes) : queue_(queue), bytes_(bytes) {}
    Credit(const Credit&) = delete;
    Credit& operator=(const Credit&) = delete;
    ~Credit() { queue_.Refund(bytes_); }

    /// Queues the ops that are in `tier` now, and takes over their leases.
    void Spend(Tier& tier, std::span<WriteOp* const> ops);

   private:
    WriteBehind& queue_;
    uint64_t bytes_;
  };

  WriteBehind(Stack& stack, Mover& mover, uint64_t bound_bytes, Timeouts timeouts);
  WriteBehind(const WriteBehind&) = delete;
  WriteBehind& operator=(const WriteBehind&) = delete;
  /// Drops what is still queued.
  ~WriteBehind();

  /// What a block takes of the bound.
  /// A huge one leaves half for the puts behind it.
  [[nodiscard]] uint64_t CostOf(uint64_t size) const {
    return std::min(RoundUp(size, kPageBytes), bound_bytes_ / 2 + 1);
  }

  /// Waits until the queue has room for `bytes`, or is empty, and takes them for a Credit.
  [[nodiscard]] bool Admit(const Level& level, uint64_t bytes, Deadline deadline);
  /// Waits for everything that is queued now.
  [[nodiscard]] bool Drain(Deadline deadline);

  [[nodiscard]] uint64_t bound_bytes() const { return bound_bytes_; }
  [[nodiscard]] uint64_t queued_bytes();
  /// How many blocks no persistent tier would take, of one scope or of all.
  [[nodiscard]] uint64_t Lost(std::optional<uint64_t> scope_id);

 private:
  struct Item {
    Tier* tier;
    Lease lease;
    Digest digest;
    Digest parent;
    ScopeStamp stamp;
    uint64_t number;  // In order of entry.
    bool settled = false;
  };

  /// A stalled drive holds a writer, so each adds one for the drives that work. Needs the mutex.
  void Staff();
  void Run();
  std::vector<Item> TakeBatch();
  void Copy(std::span<Item> batch);
  /// Takes blocks of `memory` along the route from `level`. Returns those that should have reached
  /// a persistent tier, and did not.
  std::vector<WriteOp*> Forward(Tier& memory, const Level& level, std::vector<WriteOp*> ops,
                                uint64_t bytes);
  void Finish(std::span<Item> batch);
  void Refund(uint64_t bytes);

  Stack& stack_;
  Mover& mover_;
  const uint64_t bound_bytes_;
  const Deadlines deadlines_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable left_;
  std::deque<Item> queue_;
  uint64_t taken_bytes_ = 0;
  uint64_t entered_ = 0;
  uint64_t queued_bytes_ = 0;
  std::set<uint64_t> under_way_;  // The number of each batch's first item.
  std::map<uint64_t, uint64_t> lost_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> writers_;
};

}  // namespace kvtier
