#include "pool/pool.h"

#include <algorithm>
#include <utility>

namespace kvtier {
namespace {

std::vector<std::shared_ptr<Tier>> OpenTiers(std::span<const TierSlot> slots) {
  std::vector<std::shared_ptr<Tier>> tiers;
  for (const TierSlot& slot : slots) {
    if (slot.tier) tiers.push_back(slot.tier);
  }
  return tiers;
}

std::string DiskProblem(std::span<const TierSlot> slots) {
  std::string problem;
  for (const auto& [tier, notice] : slots) {
    if (!IsDisk(notice.type)) continue;
    if (tier) return "";
    if (problem.empty()) problem = notice.reason;
  }
  return problem;
}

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
      disk_problem_(DiskProblem(slots_)),
      tenants_(TenantNames(config)),
      tallies_(tenants_.size()),
      stack_(OpenTiers(slots_)),
      reader_(stack_, config),
      writer_(stack_, config, memory_bytes_, gpu_bytes_),
      hold_budget_(HoldBudgetFor(memory_bytes_)) {}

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
    if (!slot.tier) continue;
    const std::vector<TenantTierStats> parts = slot.tier->TenantStats();
    for (size_t i = 0; i < all.size(); ++i)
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
  Stats stats{.promotions = reader_.promotions(), .shared_reads = reader_.shared_reads()};
  for (const Tally& tally : tallies_) tally.AddTo(stats);
  if (tenants_.size() > 1) stats.tenants = GetTenantStats();
  if (WriteBehind* queue = writer_.write_behind(); queue != nullptr) {
    stats.lost_writes = queue->Lost(std::nullopt);
    stats.write_behind_bytes = queue->queued_bytes();
  }
  for (const TierSlot& slot : slots_) {
    TierStats& tier = stats.tiers.emplace_back(slot.tier ? slot.tier->Stats() : slot.notice);
    if (tier.state == "ready" && !slot.notice.state.empty()) {
      tier.state = slot.notice.state;
      tier.reason = slot.notice.reason;
    }
  }
  return stats;
}

}  // namespace kvtier
