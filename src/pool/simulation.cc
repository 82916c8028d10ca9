#include "pool/simulation.h"

#include <algorithm>

namespace kvtier {

void Simulation::Play(const SampledCalls& sample) {
  for (const SampledCalls::Call& call : sample.calls) {
    Miniatures& caches = CachesAt(call.shift);
    const auto blocks = std::span(sample.blocks).first(call.end).last(call.blocks);
    if (call.kind == CallKind::kLookup) {
      Count(call, caches.Lookup(blocks, call.stored, has_peers_));
    } else if (call.kind == CallKind::kClear) {
      caches.RemoveIf([&](const auto& block) { return block.scope_id == call.scope_id; });
    } else {
      for (const Miniatures::Block& block : blocks)
        call.kind == CallKind::kPut ? caches.Put(block) : caches.Remove(block.digest);
    }
  }
}

Miniatures& Simulation::CachesAt(int shift) {
  // Blocks that were left out cannot be brought back, so a denser sample starts again.
  if (!caches_ || shift < shift_) {
    caches_.emplace(policy_, bytes_ >> shift);
  } else if (shift > shift_) {
    caches_->Resize(bytes_ >> shift);
    caches_->RemoveIf([&](const auto& block) { return !IsSampled(block.digest, shift); });
  }
  shift_ = shift;
  return *caches_;
}

// The real hits are known, so only each size's difference from the present one is taken from the
// sample. Its own hits would swing with whether it has the few blocks that every prompt begins
// with.
void Simulation::Count(const SampledCalls::Call& call, const Miniatures::Hits& hits) {
  const auto scale = static_cast<double>(uint64_t{1} << shift_);
  const double keys = static_cast<double>(call.keys) / scale;
  const double offset =
      static_cast<double>(call.hits) / scale - static_cast<double>(hits[Miniatures::kPresent]);
  keys_ += keys;
  for (size_t i = 0; i < hits.size(); ++i) {
    // A counter can neither fall nor outrun the keys, so the excess is left to the next calls.
    owed_hits_[i] += static_cast<double>(hits[i]) + offset;
    const double paid = std::clamp(owed_hits_[i], 0.0, keys);
    owed_hits_[i] -= paid;
    hits_[i] += paid;
  }
}

Estimate Simulation::EstimateOf(size_t cache) const {
  return {.capacity_percent = Miniatures::kPercents[cache],
          .lookup_keys = static_cast<uint64_t>(keys_),
          .lookup_hits = static_cast<uint64_t>(hits_[cache])};
}

}  // namespace kvtier
