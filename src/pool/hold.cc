#include "pool/hold.h"

#include <utility>
#include <vector>

namespace kvtier {

std::unique_ptr<Hold> Hold::Take(std::shared_ptr<HoldBudget> budget, uint64_t size) {
  uint64_t left = *budget;
  do {
    if (left < size) return nullptr;
  } while (!budget->compare_exchange_weak(left, left - size));
  return std::unique_ptr<Hold>(new Hold(std::move(budget), size));
}

Hold::~Hold() {
  if (fork_epoch_ != ForkEpoch()) {
    Abandon(std::move(tier_));
    Abandon(std::move(loan_));
    return;
  }
  inheritable_.reset();
  Lease* const lease = &lease_;
  if (tier_) tier_->Release({&lease, 1});
  *budget_ += piece_.size;
}

bool Hold::Adopt(const std::shared_ptr<Tier>& tier, Lease& lease) {
  std::vector<Piece> pieces;
  tier->Map(lease, pieces);
  if (pieces.size() != 1 || lease.size != piece_.size) return false;
  piece_ = pieces.front();
  tier_ = tier;
  lease_ = std::exchange(lease, {});
  tier->Lend(lease_);
  return true;
}

void Hold::Borrow(std::byte* data, std::shared_ptr<void> loan) {
  piece_.data = data;
  loan_ = std::move(loan);
}

uint64_t Hold::NewLenderId() {
  static std::atomic<uint64_t> next = 1;
  return next++;
}

void Hold::HandToUser() {
  if (zero_copy()) {
    inheritable_.emplace(bytes());
    return;
  }
  private_ = std::make_unique_for_overwrite<std::byte[]>(piece_.size);
  piece_.data = private_.get();
}

std::span<std::byte> Hold::bytes() const {
  if (fork_epoch_ != ForkEpoch()) return {};
  return {piece_.data, piece_.size};
}

}  // namespace kvtier
