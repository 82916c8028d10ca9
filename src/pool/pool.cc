#include "pool/pool.h"

#include <utility>

namespace kvtier {
namespace {

constexpr uint64_t kHoldBytesWithoutMemory = 4 * kGiB;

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
    if (notice.type == TierType::kMemory) continue;
    if (tier) return "";
    if (problem.empty()) problem = notice.reason;
  }
  return problem;
}

uint64_t MemoryBytes(std::span<const TierSlot> slots) {
  for (const TierSlot& slot : slots) {
    if (slot.tier && !slot.tier->persistent()) return slot.notice.capacity_bytes;
  }
  return 0;
}

}  // namespace

Pool::Pool(const Config& config, std::vector<TierSlot> slots, std::unique_ptr<RemovalLog> log)
    : timeouts_(config.timeouts),
      log_(std::move(log)),
      slots_(std::move(slots)),
      memory_bytes_(MemoryBytes(slots_)),
      disk_problem_(DiskProblem(slots_)),
      stack_(OpenTiers(slots_)),
      reader_(stack_, config),
      writer_(stack_, config, memory_bytes_),
      hold_budget_(std::make_shared<HoldBudget>(memory_bytes_ > 0 ? memory_bytes_
                                                                  : kHoldBytesWithoutMemory)) {}

void Pool::CountLookup(uint64_t keys, uint64_t hits) {
  lookup_keys_.Add(keys);
  lookup_hits_.Add(hits);
}

void Pool::Count(std::span<const Status> statuses, ByStatus& counters) {
  uint64_t failed = 0;
  for (const Status status : statuses) {
    if (status == Status::kOk) continue;
    counters[static_cast<size_t>(status)].Add();
    ++failed;
  }
  counters[static_cast<size_t>(Status::kOk)].Add(statuses.size() - failed);
}

Stats Pool::GetStats() {
  const auto of = [](const ByStatus& counters, Status status) {
    return counters[static_cast<size_t>(status)].value();
  };
  const auto both = [&](Status status) { return of(reads_, status) + of(writes_, status); };
  Stats stats{.lookup_keys = lookup_keys_.value(),
              .lookup_hits = lookup_hits_.value(),
              .hits = of(reads_, Status::kOk),
              .puts = of(writes_, Status::kOk),
              .rejected = both(Status::kRejected),
              .timeouts = both(Status::kTimeout),
              .corrupt = both(Status::kCorrupt),
              .io_errors = both(Status::kIoError),
              .size_mismatches = both(Status::kSizeMismatch),
              .promotions = reader_.promotions(),
              .shared_reads = reader_.shared_reads()};
  for (const Counter& counter : std::span(reads_).subspan(1)) stats.misses += counter.value();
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
