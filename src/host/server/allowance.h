#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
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
      if (from_ != nullptr && amount_ > 0) from_->GiveBack(amount_);
    }
    explicit operator bool() const { return from_ != nullptr; }

   private:
    friend class Allowance;
    Share(Allowance* from, uint64_t amount) : from_(from), amount_(amount) {}

    Allowance* from_ = nullptr;
    uint64_t amount_ = 0;
  };

  explicit Allowance(uint64_t cap) : cap_(cap) {}

  /// Empty if that would pass the cap, or others are waiting. With nothing taken any amount is
  /// granted, so that one large block can always move.
  Share Take(uint64_t amount) {
    if (amount == 0) return {this, 0};
    const std::scoped_lock lock(mutex_);
    return line_.empty() && Fits(amount) ? Grant(amount) : Share();
  }

  /// Waits in line, so that a stream of small amounts cannot starve a large one. Gives up once
  /// `patient`, which must not use this allowance, returns false.
  template <typename Patient>
  Share Await(uint64_t amount, Patient patient) {
    if (Share share = Take(amount)) return share;
    std::unique_lock lock(mutex_);
    const Place place(*this);
    const auto served = [&] { return place.at == line_.begin() && Fits(amount); };
    while (!place.at->wait_for(lock, std::chrono::milliseconds(2), served)) {
      if (!patient()) return {};
    }
    return Grant(amount);
  }

  [[nodiscard]] uint64_t cap() const { return cap_; }

 private:
  /// A place in the line. It comes and goes under the lock.
  struct Place {
    explicit Place(Allowance& its) : in(its), at(in.line_.emplace(in.line_.end())) {}
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place() {
      in.line_.erase(at);
      in.CallNext();
    }

    Allowance& in;
    const std::list<std::condition_variable>::iterator at;
  };

  [[nodiscard]] bool Fits(uint64_t amount) const { return taken_ == 0 || taken_ + amount <= cap_; }
  Share Grant(uint64_t amount) {
    taken_ += amount;
    return {this, amount};
  }
  void GiveBack(uint64_t amount) {
    const std::scoped_lock lock(mutex_);
    taken_ -= amount;
    CallNext();
  }
  void CallNext() {
    if (!line_.empty()) line_.front().notify_one();
  }

  const uint64_t cap_;
  std::mutex mutex_;
  uint64_t taken_ = 0;
  std::list<std::condition_variable> line_;
};

}  // namespace kvtier
