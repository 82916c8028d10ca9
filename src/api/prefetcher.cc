#include "api/prefetcher.h"

#include <algorithm>
#include <memory>

#include "api/requests.h"

namespace kvtier {
namespace {

constexpr size_t kMaxWaitingKeys = 65536;
/// Few enough that closing the store does not wait long for a step.
constexpr size_t kKeysPerStep = 128;

}  // namespace

void Prefetcher::Add(Keys keys) {
  keys = keys.first(std::min(keys.size(), kMaxWaitingKeys));
  const auto warm = [this, owned = std::make_shared<OwnedKeys>(keys)] {
    const Keys all = owned->keys();
    waiting_keys_ -= all.size();
    for (size_t first = 0; first < all.size() && !stopped_; first += kKeysPerStep) {
      session_.Warm(all.subspan(first, std::min(kKeysPerStep, all.size() - first)));
    }
  };
  if ((waiting_keys_ += keys.size()) > kMaxWaitingKeys || !thread_.Post(warm)) {
    waiting_keys_ -= keys.size();
  }
}

}  // namespace kvtier
