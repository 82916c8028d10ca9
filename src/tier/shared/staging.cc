#include "tier/shared/staging.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/bytes.h"

namespace kvtier {
namespace {

constexpr uint64_t kBoundBytes = 256 * kMiB;

}  // namespace

Staging::Buffer::Buffer(Staging& staging, uint64_t size, std::optional<Deadline> deadline)
    : staging_(staging), size_(size) {
  const uint64_t padded = RoundUp(size + 1, std::max(std::bit_floor(size) / 16, kPageBytes));
  std::vector<Mapping> unwanted;  // Freed after the lock is given up.
  std::unique_lock lock(staging.mutex_);
  const auto has_room = [&] {
    return staging.lent_bytes_ == 0 || staging.lent_bytes_ + padded <= kBoundBytes;
  };
  if (deadline && !staging.returned_.wait_until(lock, *deadline, has_room)) return;
  staging.used_ = true;
  std::vector<Mapping>& idle = staging.idle_;
  const auto fit = std::find_if(idle.rbegin(), idle.rend(), [&](const Mapping& memory) {
    return memory.size() >= padded && memory.size() <= 2 * padded;
  });
  if (fit != idle.rend()) {
    memory_ = std::move(*fit);
    idle.erase(std::next(fit).base());
    staging.idle_bytes_ -= memory_.size();
  } else {
    while (!idle.empty() && staging.lent_bytes_ + staging.idle_bytes_ + padded > kBoundBytes) {
      staging.idle_bytes_ -= unwanted.emplace_back(std::move(idle.front())).size();
      idle.erase(idle.begin());
    }
    memory_ = Mapping(padded);
    if (padded >= kHugePageBytes) memory_.AdviseHugePages();
  }
  staging.lent_bytes_ += memory_.size();
}

Staging::Buffer::~Buffer() {
  if (!*this) return;
  const std::scoped_lock lock(staging_.mutex_);
  staging_.lent_bytes_ -= memory_.size();
  staging_.returned_.notify_all();
  if (memory_.size() > kBoundBytes) return;
  staging_.idle_bytes_ += memory_.size();
  staging_.idle_.push_back(std::move(memory_));
}

void Staging::Rest() {
  std::vector<Mapping> unwanted;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(used_, false)) return;
  unwanted.swap(idle_);
  idle_bytes_ = 0;
}

}  // namespace kvtier
