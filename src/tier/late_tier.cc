#include "tier/late_tier.h"

#include <utility>

namespace kvtier {

void LateTier::Fill(std::unique_ptr<Tier> tier) {
  const std::scoped_lock lock(mutex_);
  tier_ = std::move(tier);
  tier_->SpillTo(outlet_);
  tier_->SetDisabled(disabled_);
  tier_->ReportTo(journal_);
  filled_ = tier_.get();
}

void LateTier::Explain(std::string reason) {
  const std::scoped_lock lock(mutex_);
  notice_.reason = std::move(reason);
}

void LateTier::SetDisabled(bool disabled) {
  const std::scoped_lock lock(mutex_);
  disabled_ = disabled;
  if (tier_) tier_->SetDisabled(disabled);
}

void LateTier::Reserve(std::span<WriteOp* const> ops) {
  if (!skipped()) return shown().Reserve(ops);
  for (WriteOp* op : ops) op->state = WriteState::kNoRoom;
}

void LateTier::SpillTo(Outlet* outlet) {
  const std::scoped_lock lock(mutex_);
  outlet_ = outlet;
  if (tier_) tier_->SpillTo(outlet);
}

void LateTier::ReportTo(Journal* journal) {
  const std::scoped_lock lock(mutex_);
  journal_ = journal;
  if (tier_) tier_->ReportTo(journal);
}

TierStats LateTier::Stats() {
  const std::scoped_lock lock(mutex_);
  if (skipped()) return notice_;
  TierStats stats = shown().Stats();
  if (stats.state == "ready" && !notice_.reason.empty()) {
    stats.state = "degraded";
    stats.reason = notice_.reason;
  }
  return stats;
}

}  // namespace kvtier
