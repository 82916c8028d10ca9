#include "pool/pool.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace kvtier {
namespace {

uint64_t CapacityOfFirst(TierType type, std::span<const TierSlot> slots) {
  for (const TierSlot& slot : slots) {
    if (slot.tier && slot.notice.type == type) return slot.notice.capacity_bytes;
  }
  return 0;
}

std::vector<std::string> TenantNames(const Config& config) {
  std::vector<std::string> names(1);
  std::ranges::transform(config.host.tenants, std::back_inserter(names), &TenantConfig::name);
  return names;
}

}  // namespace

Pool::Pool(const Config& config, std::vector<TierSlot> slots, std::unique_ptr<RemovalLog> log)
    : timeouts_(config.timeouts),
      log_(std::move(log)),
      slots_(std::move(slots)),
      memory_bytes_(CapacityOfFirst(TierType::kMemory, slots_)),
      gpu_bytes_(CapacityOfFirst(TierType::kHbm, slots_)),
      tenants_(TenantNames(config)),
      tallies_(tenants_.size()),
      stack_(slots_, config),
      mover_(stack_, timeouts_),
      reader_(stack_, mover_),
      writer_(stack_, mover_, config, memory_bytes_, gpu_bytes_),
      hold_budget_(HoldBudgetFor(memory_bytes_)) {
  for (const TierSlot& slot : slots_) {
    if (!slot.shared) continue;
    liaisons_.emplace_back(*this, *slot.shared, config, slot.probed);
    const Level& level = *std::ranges::find(stack_.levels(), slot.shared.get(), &Level::shared);
    slot.shared->janitor().Start([this](uint64_t id) { return log_->Generation(id); },
                                 mover_.OutletOf(level));
  }
}

Pool::~Pool() {
  // All before any is joined, since one tier's janitor may be waiting for another tier.
  for (Liaison& liaison : liaisons_) liaison.Stop();
}

Result<> Pool::RemoveLocally(ScopeStamp stamp, std::span<const Digest> digests,
                             std::span<uint8_t> found, Deadline deadline) {
  // Every step is tried, so that a failure leaves as little as it can.
  Result<> outcome;
  const auto note = [&](const Result<>& step) {
    if (outcome) outcome = step;
  };
  for (size_t first = 0; first < digests.size(); first += kWindowBlocks) {
    const size_t count = std::min(kWindowBlocks, digests.size() - first);
    note(stack_.Remove(stack_.tiers(), digests.subspan(first, count), found.subspan(first, count),
                       deadline));
  }
  // Even with nothing found: the manifest may still list a key that was evicted a moment ago.
  note(stack_.Sync(SyncScope::kEverything, deadline));
  note(log_->NoteRemoved(stamp, digests, deadline));
  return outcome;
}

Result<> Pool::FinishClear(ScopeStamp cleared, Deadline deadline) {
  ++clears_;
  for (const auto& tier : stack_.tiers()) tier->DropScope(cleared);
  // The sync comes first, since it gives back the space that a full disk needs for the save.
  const Result<> synced = stack_.Sync(SyncScope::kEverything, deadline);
  KVTIER_TRY(log_->Save(cleared.id, deadline));
  if (!synced) Warn("{}", synced.error().message);  // The generation alone keeps the blocks away.
  return {};
}

void Pool::LearnOfClear(ScopeStamp raised, Deadline deadline) {
  const uint64_t before = log_->RaiseTo(raised.id, raised.generation);
  if (before >= raised.generation) return;
  // If it is not saved, a restart learns it again from the same place.
  if (const Result<> saved = FinishClear({raised.id, before}, deadline); !saved)
    Warn("a clear that was made elsewhere was not saved: {}", saved.error().message);
}

std::shared_ptr<const void> Pool::BeginRemoval() {
  const std::scoped_lock lock(removing_mutex_);
  std::erase_if(removing_, [](const auto& token) { return token.expired(); });
  std::shared_ptr<const void> token = std::make_shared<char>();
  removing_.emplace_back(token);
  return token;
}

Result<> Pool::AwaitRemovals(Deadline deadline) {
  std::unique_lock lock(removing_mutex_);
  const auto begun = removing_;
  lock.unlock();
  for (Backoff backoff; !std::ranges::all_of(begun, &std::weak_ptr<const void>::expired);) {
    if (!backoff.Wait(deadline)) return Fail(ErrorCode::kTimeout, "a removal did not end in time");
  }
  return {};
}

std::string Pool::DiskProblem() const {
  std::string problem;
  for (const TierSlot& slot : slots_) {
    if (!IsPersistent(slot.notice.type)) continue;
    if (slot.shared || (slot.tier && !slot.tier->skipped())) return "";
    if (problem.empty()) problem = slot.tier ? slot.tier->Stats().reason : slot.notice.reason;
  }
  return problem;
}

size_t Pool::IndexOf(std::string_view tenant) const {
  return static_cast<size_t>(std::ranges::find(tenants_, tenant) - tenants_.begin());
}

std::shared_ptr<const void> Pool::JoinReaders(uint64_t scope_id) {
  const std::scoped_lock lock(readers_mutex_);
  std::erase_if(readers_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const void> token = readers_[scope_id].lock();
  if (!token) readers_[scope_id] = token = std::make_shared<char>();
  return token;
}

std::vector<TenantStats> Pool::GetTenantStats() {
  std::vector<TenantStats> all(tenants_.size());
  for (size_t i = 0; i < all.size(); ++i) {
    all[i].name = tenants_[i];
    tallies_[i].AddTo(all[i]);
  }
  for (const TierSlot& slot : slots_) {
    if (!slot.tier && !slot.shared) continue;
    const std::vector<TenantTierStats> parts =
        slot.tier ? slot.tier->TenantStats() : slot.shared->TenantStats();
    for (size_t i = 0; i < std::min(all.size(), parts.size()); ++i)
      all[i].tiers.emplace_back(parts[i]).name = slot.notice.name;
  }
  return all;
}

Stats Pool::GetStats(std::string_view tenant) {
  Stats stats{.tenants = {GetTenantStats()[IndexOf(tenant)]}};
  TallyOf(tenant).AddTo(stats);
  return stats;
}

Stats Pool::GetStats() {
  Stats stats{.uptime_seconds = static_cast<uint64_t>((Now() - opened_) / std::chrono::seconds(1)),
              .bypassed = stack_.bypassed(),
              .promotions = reader_.promotions() + mover_.promotions(),
              .shared_reads = reader_.shared_reads(),
              .dropped_log_lines = DroppedLogLines(),
              .rejections = writer_.rejections(),
              .lookup_latency = times_.lookup.Read(),
              .get_latency = times_.get.Read(),
              .put_latency = times_.put.Read()};
  for (const Tally& tally : tallies_) tally.AddTo(stats);
  if (tenants_.size() > 1) stats.tenants = GetTenantStats();
  if (stack_.remote() != nullptr) stats.cluster = stack_.remote()->Stats();
  if (WriteBehind* queue = writer_.write_behind(); queue != nullptr) {
    stats.lost_writes = queue->Lost(std::nullopt);
    stats.write_behind_bytes = queue->queued_bytes();
    stats.write_behind_limit_bytes = queue->bound_bytes();
  }
  for (const TierSlot& slot : slots_) {
    TierStats& tier = stats.tiers.emplace_back(slot.tier     ? slot.tier->Stats()
                                               : slot.shared ? slot.shared->Stats()
                                                             : slot.notice);
    if (tier.state == "ready" && !slot.notice.state.empty()) {
      tier.state = slot.notice.state;
      tier.reason = slot.notice.reason;
    }
    if (!slot.tier && !slot.shared) continue;
    if (slot.tier ? slot.tier->disabled() : slot.shared->disabled()) {
      tier.state = "disabled";
      tier.reason = "by `kvtier tier disable`";
    } else if (stack_.bypassed()) {
      tier.state = "disabled";
      tier.reason = "by `kvtier bypass on`";
    }
  }
  std::unique_lock lock(fillers_mutex_);
  const auto fillers = fillers_;
  lock.unlock();
  for (const auto& fill : fillers) fill(stats);
  return stats;
}

void Pool::AddToStats(std::function<void(Stats&)> fill) {
  const std::scoped_lock lock(fillers_mutex_);
  fillers_.push_back(std::move(fill));
}

}  // namespace kvtier
