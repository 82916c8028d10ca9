#include "pool/removals.h"

#include <algorithm>

namespace kvtier {

Removals::Removal::Removal(Removals& all, std::span<const Digest> digests) : all_(all) {
  const Digests named = std::make_shared<Digests::element_type>(digests.begin(), digests.end());
  const std::scoped_lock lock(all.mutex_);
  for (std::vector<Digests>& seen : all.watches_) seen.push_back(named);
  listing_ = all.under_way_.insert(all.under_way_.end(), named);
}

Removals::Removal::~Removal() {
  const std::scoped_lock lock(all_.mutex_);
  all_.under_way_.erase(listing_);
}

Removals::Watch::Watch(Removals& all) : all_(all) {
  const std::scoped_lock lock(all.mutex_);
  seen_ = all.watches_.emplace(all.watches_.end(), all.under_way_.begin(), all.under_way_.end());
}

Removals::Watch::~Watch() {
  const std::scoped_lock lock(all_.mutex_);
  all_.watches_.erase(seen_);
}

void Removals::Watch::CancelStaleCopies(std::span<WriteOp* const> copies) const {
  const std::scoped_lock lock(all_.mutex_);
  for (const Digests& named : *seen_) {
    for (WriteOp* copy : copies) {
      if (named->contains(copy->digest)) copy->state = WriteState::kCancelled;
    }
  }
}

}  // namespace kvtier
