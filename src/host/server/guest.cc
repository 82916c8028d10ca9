#include "host/server/guest.h"

#include <algorithm>
#include <utility>

#include "block/namespace_text.h"

namespace kvtier {
namespace {

constexpr size_t kShownNamespaceBytes = 512;

uint64_t DiskReadCap(const Stack& stack) {
  uint64_t smallest = UINT64_MAX;
  for (Tier* tier : stack.persistent()) {
    if (const uint64_t capacity = tier->Stats().capacity_bytes; capacity > 0)
      smallest = std::min(smallest, capacity);
  }
  return smallest / 4;
}

}  // namespace

Guest::Guest(const std::shared_ptr<Pool>& pool, std::string tenant, std::string name_space,
             bool trusted, pid_t process)
    : tenant_(std::move(tenant)),
      trusted_(trusted),
      process_(process),
      shown_name_space_(NamespaceText(name_space).substr(0, kShownNamespaceBytes)),
      session_(pool, tenant_, std::move(name_space),
               std::make_shared<HoldBudget>(pool->memory_bytes() / 2)),
      transfers_(TransferCap(*pool)),
      disk_reads_(DiskReadCap(pool->stack())) {}

uint64_t Guest::TransferCap(const Pool& pool) {
  return (pool.memory_bytes() > 0 ? pool.memory_bytes() : pool.gpu_bytes()) / 4;
}

ClientStats Guest::Describe() {
  ClientStats stats{static_cast<uint64_t>(process_), tenant_, shown_name_space_,
                    static_cast<uint64_t>((Now() - arrived_) / std::chrono::seconds(1))};
  session_.tally().own().AddTo(stats);
  return stats;
}

uint64_t Guest::Keep(std::unique_ptr<Hold> hold) {
  const std::scoped_lock lock(mutex_);
  holds_.emplace(++last_number_, std::move(hold));
  return last_number_;
}

std::vector<std::unique_ptr<Hold>> Guest::Take(std::span<const uint64_t> numbers) {
  std::vector<std::unique_ptr<Hold>> taken(numbers.size());
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (auto node = holds_.extract(numbers[i])) taken[i] = std::move(node.mapped());
  }
  return taken;
}

wire::Verdict Guest::Flush(uint64_t losses_seen) {
  const Result<> flushed = session_.Flush();
  const std::scoped_lock lock(mutex_);
  if (!flushed && flushed.error().code != ErrorCode::kTimeout) {
    last_loss_ = {flushed.error(), last_loss_.losses + 1};
  }
  if (last_loss_.losses > losses_seen) return last_loss_;
  return {flushed ? std::nullopt : std::optional(flushed.error()), last_loss_.losses};
}

}  // namespace kvtier
