#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/fork.h"
#include "tier/tier.h"

namespace kvtier {

/// The bytes that views and reservations may still take.
using HoldBudget = std::atomic<uint64_t>;

/// The memory behind a View or a Reservation: a lease on the memory tier, or a private buffer.
/// It keeps that tier alive, but not the pool, so it outlives the store without holding any drive.
class Hold {
 public:
  /// Null if the budget lacks `size` bytes.
  static std::unique_ptr<Hold> Take(std::shared_ptr<HoldBudget> budget, uint64_t size);
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold();

  /// Takes over a lease. False, leaving it, if its block is not one run of memory.
  bool Adopt(const std::shared_ptr<Tier>& tier, Lease& lease);
  void AllocatePrivately();
  /// Gives the lease back to a caller who keeps this alive while using it.
  Lease TakeLease() { return std::exchange(lease_, {}); }

  /// Empty in a forked child.
  [[nodiscard]] std::span<std::byte> bytes() const;
  [[nodiscard]] Pieces pieces() const { return {&piece_, 1}; }
  [[nodiscard]] bool zero_copy() const { return tier_ != nullptr; }

  /// What a reservation will be stored as.
  struct Intent {
    uint64_t session = 0;
    std::string key;
    std::optional<std::string> parent;
    ScopeStamp stamp;
    uint64_t write_id = 0;
  };
  Intent intent;

 private:
  Hold(std::shared_ptr<HoldBudget> budget, uint64_t size)
      : budget_(std::move(budget)), piece_{nullptr, size, 0} {}

  const uint64_t fork_epoch_ = ForkEpoch();
  const std::shared_ptr<HoldBudget> budget_;
  Piece piece_;
  std::shared_ptr<Tier> tier_;
  Lease lease_;
  std::optional<Inheritable> inheritable_;
  std::unique_ptr<std::byte[]> private_;
};

}  // namespace kvtier
