#include "api/prefetcher.h"

#include <algorithm>
#include <memory>

#include "api/requests.h"

namespace kvtier {
namespace {

constexpr size_t kMaxWaitingKeys = 65536;

}  // namespace

void Prefetcher::Add(Keys keys) {
  keys = keys.first(std::min(keys.size(), kMaxWaitingKeys));
  const auto warm = [this, owned = std::make_shared<OwnedKeys>(keys)] {
    waiting_keys_ -= owned->keys().size();
    if (!stopped_) backend_.Warm(owned->keys(), stopped_);
  };
  const size_t waiting = waiting_keys_ += keys.size();
  if (waiting > kMaxWaitingKeys || !thread_.Post(warm)) {
    waiting_keys_ -= keys.size();
  }
}

}  // namespace kvtier
