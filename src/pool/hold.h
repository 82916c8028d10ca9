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

/// As much as the memory tier holds, or 4 GiB without one.
inline std::shared_ptr<HoldBudget> HoldBudgetFor(uint64_t memory_bytes) {
  return std::make_shared<HoldBudget>(memory_bytes > 0 ? memory_bytes : 4 * kGiB);
}

/// The memory behind a View or a Reservation: a lease on the memory tier, another process's memory,
/// or a private buffer. It keeps that tier alive, but not the pool, so it outlives the store
/// without holding any drive.
class Hold {
 public:
  /// Null if the budget lacks `size` bytes.
  static std::unique_ptr<Hold> Take(std::shared_ptr<HoldBudget> budget, uint64_t size);
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold();

  /// Takes over a lease. False, leaving it, if its block is not one run of memory.
  bool Adopt(const std::shared_ptr<Tier>& tier, Lease& lease);
  /// Uses another process's memory, which is lent for as long as `loan` lives.
  void Borrow(std::byte* data, std::shared_ptr<void> loan);
  /// Gives it private memory if it has none, and keeps its bytes valid in forked children.
  void HandToUser();
  /// Gives the lease back to a caller who keeps this alive while using it.
  Lease TakeLease() { return std::exchange(lease_, {}); }

  /// Empty in a forked child.
  [[nodiscard]] std::span<std::byte> bytes() const;
  [[nodiscard]] Pieces pieces() const { return {&piece_, 1}; }
  [[nodiscard]] bool zero_copy() const { return tier_ || loan_; }
  [[nodiscard]] const Lease& lease() const { return lease_; }
  [[nodiscard]] void* loan() const { return loan_.get(); }

  /// What a reservation will be stored as.
  struct Intent {
    uint64_t store = 0;
    uint64_t lender = 0;  ///< The backend whose room it is.
    std::string key;
    std::optional<std::string> parent;
    ScopeStamp stamp;
    uint64_t write_id = 0;
  };
  Intent intent;
  /// Tells stores and backends apart.
  static uint64_t NewLenderId();

 private:
  Hold(std::shared_ptr<HoldBudget> budget, uint64_t size)
      : budget_(std::move(budget)), piece_{nullptr, size, 0} {}

  const uint64_t fork_epoch_ = ForkEpoch();
  const std::shared_ptr<HoldBudget> budget_;
  Piece piece_;
  std::shared_ptr<Tier> tier_;
  Lease lease_;
  std::shared_ptr<void> loan_;
  std::optional<Inheritable> inheritable_;
  std::unique_ptr<std::byte[]> private_;
};

}  // namespace kvtier
