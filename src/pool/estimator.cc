// Estimates hit ratios by simulating small caches on a sample of the blocks: those whose digests
// end in `shift` zeros, in caches that are as many times halved.
//
// It samples blocks and not whole chains, since most chains may begin with one system prompt, which
// would make the sample all of them or none. The sampled blocks of a chain form a shorter chain,
// and the part of it that is stored stands for the same part of the whole.

#include "pool/estimator.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "pool/miniatures.h"
#include "pool/pool.h"
#include "tier/inventory.h"

namespace kvtier {
namespace {

/// What the cache of the present size is meant to hold at most. The largest holds four times that.
constexpr uint64_t kSampledBlocks = 4096;
constexpr size_t kMaxSimulatedBlocks = 8 * kSampledBlocks;
constexpr size_t kRememberedEnds = 4096;

struct PoolSize {
  uint64_t capacity_bytes = 0;
  uint64_t usual_bytes = 0;  ///< Halfway between the watermarks.
};

/// Tiers that blocks move between add up. Where they are copied, the larger side has them all.
std::optional<PoolSize> SizeOfPool(Pool& pool, const Config& config) {
  PoolSize below;
  PoolSize group;
  const std::span<const Level> levels = pool.stack().levels();
  for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
    const TierSlot& slot = *std::ranges::find_if(pool.slots(), [&](const TierSlot& each) {
      return each.tier.get() == level->local && each.shared.get() == level->shared;
    });
    const TierConfig& tier =
        slot.is_fallback ? *config.fallback_local
                         : *std::ranges::find(config.tiers, slot.notice.name, &TierConfig::name);
    if (!level->skipped()) {
      if (!tier.capacity_bytes) return std::nullopt;
      const Limits limits = Limits::For(tier);
      group.capacity_bytes += limits.capacity_bytes;
      group.usual_bytes += (limits.high_bytes + limits.low_bytes) / 2;
    }
    if (level->group != level->index) continue;
    if (!level->down.empty() && level->through.empty()) {
      below = {below.capacity_bytes + group.capacity_bytes, below.usual_bytes + group.usual_bytes};
    } else if (group.capacity_bytes > below.capacity_bytes) {
      below = group;
    }
    group = {};
  }
  return below;
}

class Estimator final : public CallObserver {
 public:
  Estimator(Eviction policy, PoolSize size) : policy_(policy), size_(size) {}

  void Observe(const ObservedCall& call) override {
    const std::scoped_lock lock(mutex_);
    if (call.kind == CallKind::kPut) Calibrate(call.blocks);
    if (!caches_) return;  // Until then, nothing says how large a block is.
    const uint64_t scope_id = call.scope.stamp().id;
    if (call.kind == CallKind::kLookup) {
      Lookup(call.blocks, scope_id);
    } else if (call.kind == CallKind::kPut) {
      Put(call.blocks, scope_id);
    } else if (call.kind == CallKind::kClear) {
      caches_->RemoveIf([&](const auto& block) { return block.scope_id == scope_id; });
    } else {
      for (const CalledBlock& block : call.blocks) caches_->Remove(block.digest);
    }
  }

  void FillStats(Stats& stats) {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i < hits_.size(); ++i) {
      const uint64_t percent = Miniatures::kPercents[i];
      stats.estimates.push_back({percent, size_.capacity_bytes * percent / 100,
                                 static_cast<uint64_t>(keys_), static_cast<uint64_t>(hits_[i])});
    }
  }

 private:
  /// Where a call's chain ended, and the last sampled block on the way there.
  struct End {
    uint64_t last = 0;
    Digest sampled;
  };

  [[nodiscard]] bool Samples(Digest digest) const {
    return (digest.high & ((uint64_t{1} << shift_) - 1)) == 0;
  }
  End& EndAt(Digest digest) { return ends_[digest.low % ends_.size()]; }

  void Calibrate(std::span<const CalledBlock> blocks) {
    for (const CalledBlock& block : blocks) put_bytes_ += block.size;
    put_blocks_ += blocks.size();
    mean_size_ = std::max<uint64_t>(put_bytes_ / put_blocks_, 1);
    const int fitting =
        static_cast<int>(std::bit_width(size_.usual_bytes / mean_size_ / kSampledBlocks));
    // Blocks that were left out cannot be brought back, so a sample that is far too thin starts
    // again.
    if (!caches_ || fitting + 3 <= shift_)
      caches_.emplace(policy_, size_.usual_bytes >> (shift_ = fitting));
  }

  void Thin() {
    while (caches_->blocks() > kMaxSimulatedBlocks) {
      caches_->Resize(size_.usual_bytes >> ++shift_);
      caches_->RemoveIf([&](const auto& block) { return !Samples(block.digest); });
    }
  }

  void Lookup(std::span<const CalledBlock> blocks, uint64_t scope_id) {
    chain_.clear();
    size_t stored = 0;
    const CalledBlock* run_end = nullptr;
    for (const CalledBlock& block : blocks) {
      if (block.status == Status::kOk) run_end = &block;
      if (!Samples(block.digest)) continue;
      if (chain_.size() == kSampledBlocks) break;
      chain_.push_back({block.digest, mean_size_, scope_id});
      if (block.status == Status::kOk) ++stored;
    }
    // The engine's put will continue from there.
    if (run_end != nullptr)
      EndAt(run_end->digest) = {run_end->digest.low,
                                stored > 0 ? chain_[stored - 1].digest : Digest()};
    Count(blocks.size(), chain_.empty() ? Miniatures::Hits() : caches_->Lookup(chain_, stored));
    Thin();
  }

  /// Only misses are taken from the sample. Its hits would swing with whether it happens to have
  /// the few blocks that every prompt begins with.
  void Count(size_t keys, const Miniatures::Hits& sampled_hits) {
    const double due = static_cast<double>(keys) / static_cast<double>(uint64_t{1} << shift_);
    keys_ += due;
    for (size_t i = 0; i < hits_.size(); ++i) {
      // A counter cannot fall, so misses beyond this call's share are charged to the next calls.
      owed_[i] += static_cast<double>(chain_.size() - sampled_hits[i]);
      const double missed = std::min(owed_[i], due);
      owed_[i] -= missed;
      hits_[i] += due - missed;
    }
  }

  void Put(std::span<const CalledBlock> blocks, uint64_t scope_id) {
    Digest previous;
    Digest ancestor;  // The nearest that is sampled.
    for (const CalledBlock& block : blocks) {
      if (block.parent != previous) {
        const End& end = EndAt(block.parent);
        ancestor = end.last == block.parent.low ? end.sampled : block.parent;
      }
      previous = block.digest;
      if (!Samples(block.digest)) continue;
      caches_->Put({block.digest, block.size, scope_id}, ancestor);
      ancestor = block.digest;
      Thin();
    }
    EndAt(previous) = {previous.low, ancestor};
  }

  const Eviction policy_;
  const PoolSize size_;
  std::mutex mutex_;
  std::optional<Miniatures> caches_;
  int shift_ = 0;
  uint64_t put_bytes_ = 0;
  uint64_t put_blocks_ = 0;
  uint64_t mean_size_ = 1;
  std::array<End, kRememberedEnds> ends_{};
  std::vector<Miniatures::Block> chain_;
  // In sampled keys.
  double keys_ = 0;
  std::array<double, Miniatures::kPercents.size()> hits_{};
  std::array<double, Miniatures::kPercents.size()> owed_{};
};

}  // namespace

void StartEstimating(Pool& pool, const Config& config) {
  const std::optional<PoolSize> size = SizeOfPool(pool, config);
  if (!size) return;
  const auto estimator = std::make_shared<Estimator>(config.eviction_policy, *size);
  pool.observers().Add(estimator,
                       {CallKind::kLookup, CallKind::kPut, CallKind::kRemove, CallKind::kClear});
  pool.AddToStats([estimator](Stats& stats) { estimator->FillStats(stats); });
}

}  // namespace kvtier
