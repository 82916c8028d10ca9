#include "pool/simulation.h"

#include <algorithm>

namespace kvtier {

void Simulation::Play(const SampledCalls& sample) {
  for (const SampledCalls::Call& call : sample.calls) {
    Miniatures& caches = CachesAt(call.shift);
    const auto blocks = std::span(sample.blocks).first(call.end).last(call.blocks);
    if (call.kind == CallKind::kLookup) {
      Count(call, caches.Lookup(blocks, call.stored));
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

// Only misses are taken from the sample. Its hits would swing with whether it happens to have the
// few blocks that every prompt begins with.
void Simulation::Count(const SampledCalls::Call& call, const Miniatures::Hits& hits) {
  const double due = static_cast<double>(call.keys) / static_cast<double>(uint64_t{1} << shift_);
  keys_ += due;
  for (size_t i = 0; i < hits.size(); ++i) {
    // A counter cannot fall, so misses beyond this call's share are charged to the next calls.
    owed_misses_[i] += static_cast<double>(call.blocks - hits[i]);
    const double missed = std::min(owed_misses_[i], due);
    owed_misses_[i] -= missed;
    hits_[i] += due - missed;
  }
}

Estimate Simulation::EstimateOf(size_t cache) const {
  return {.capacity_percent = Miniatures::kPercents[cache],
          .lookup_keys = static_cast<uint64_t>(keys_),
          .lookup_hits = static_cast<uint64_t>(hits_[cache])};
}

}  // namespace kvtier
