#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace kvtier {

/// A cap on how much of something a client may have at once. Thread-safe.
class Allowance {
 public:
  /// Gives its amount back when it is destroyed, which must be before the allowance is.
  class Share {
   public:
    Share() = default;
    Share(Share&& other) noexcept { *this = std::move(other); }
    Share& operator=(Share&& other) noexcept {
      std::swap(from_, other.from_);
      std::swap(amount_, other.amount_);
      return *this;
    }
    ~Share() {
      if (from_ != nullptr) from_->taken_ -= amount_;
    }
    explicit operator bool() const { return from_ != nullptr; }

   private:
    friend class Allowance;
    Allowance* from_ = nullptr;
    uint64_t amount_ = 0;
  };

  explicit Allowance(uint64_t cap) : cap_(cap) {}

  /// Empty if that would pass the cap. With nothing taken any amount is granted, so that one large
  /// block can always move.
  Share Take(uint64_t amount) {
    Share share;
    uint64_t taken = taken_;
    do {
      if (taken > 0 && amount > 0 && taken + amount > cap_) return share;
    } while (!taken_.compare_exchange_weak(taken, taken + amount));
    share.from_ = this;
    share.amount_ = amount;
    return share;
  }

  [[nodiscard]] uint64_t cap() const { return cap_; }

 private:
  const uint64_t cap_;
  std::atomic<uint64_t> taken_ = 0;
};

}  // namespace kvtier
