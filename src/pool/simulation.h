#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "pool/miniatures.h"
#include "pool/observer.h"

namespace kvtier {

/// A sample has the blocks whose digests end in `shift` zeros.
inline bool IsSampled(Digest digest, int shift) {
  return (digest.high & ((uint64_t{1} << shift) - 1)) == 0;
}

/// Some calls, with only their sampled blocks.
struct SampledCalls {
  struct Call {
    CallKind kind;
    int shift = 0;
    uint64_t scope_id = 0;
    size_t blocks = 0;
    size_t end = 0;     ///< Of those, in the list of all.
    size_t stored = 0;  ///< Those of a lookup that the real cache had.
    uint64_t keys = 0;  ///< All that were looked up since the call before, sampled or not.
    uint64_t hits = 0;  ///< Those of `keys` that the real cache had.
  };

  std::vector<Call> calls;
  std::vector<Miniatures::Block> blocks;
};

/// Plays sampled calls on caches that are as much smaller as the sample is. Not thread-safe.
class Simulation {
 public:
  /// `bytes` is what the real cache holds.
  Simulation(Eviction policy, uint64_t bytes, bool has_peers)
      : policy_(policy), bytes_(bytes), has_peers_(has_peers) {}

  void Play(const SampledCalls& sample);

  [[nodiscard]] size_t blocks() const { return caches_ ? caches_->blocks() : 0; }
  /// Without its capacity in bytes. `cache` is an index in Miniatures::kPercents.
  [[nodiscard]] Estimate EstimateOf(size_t cache) const;

 private:
  using PerCache = std::array<double, Miniatures::kPercents.size()>;

  Miniatures& CachesAt(int shift);
  void Count(const SampledCalls::Call& call, const Miniatures::Hits& hits);

  const Eviction policy_;
  const uint64_t bytes_;
  const bool has_peers_;
  std::optional<Miniatures> caches_;
  int shift_ = 0;
  // In sampled keys.
  double keys_ = 0;
  PerCache hits_{};
  PerCache owed_hits_{};
};

}  // namespace kvtier
