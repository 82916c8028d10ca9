// Estimates hit ratios by simulating small caches on a sample of the blocks: those whose digests
// end in `shift` zeros, in caches that are as many times halved.
//
// It samples blocks and not whole chains, since most chains may begin with one system prompt, which
// would make the sample all of them or none. The sampled blocks of a chain form a shorter chain,
// and the part of it that is stored stands for the same part of the whole.

#include "pool/estimator.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <utility>

#include "base/task_queue.h"
#include "pool/pool.h"
#include "pool/simulation.h"
#include "tier/inventory.h"

namespace kvtier {
namespace {

/// What the cache of the present size is meant to hold at most. The largest holds four times that.
constexpr uint64_t kSampledBlocks = 4096;
constexpr size_t kMaxSimulatedBlocks = 8 * kSampledBlocks;
constexpr size_t kWorthPlaying = 4096;
constexpr size_t kMaxQueued = 8 * kWorthPlaying;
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

/// Callers only queue their sampled blocks. A thread of its own plays them in batches, and
/// whoever asks for Stats plays the rest. A caller waits only if that thread has fallen far behind.
class Estimator final : public CallObserver {
 public:
  Estimator(const Config& config, PoolSize size)
      : size_(size),
        simulation_(config.eviction_policy, size.usual_bytes, config.cluster.has_value()) {}

  void ObserveLookup(const Scope& scope, std::span<const Digest> digests, size_t run) override {
    std::unique_lock lock(mutex_);
    unqueued_keys_ += digests.size();
    unqueued_hits_ += run;
    if (put_blocks_ == 0) return;  // Nothing says yet how large a block is.
    SampledCalls::Call call{CallKind::kLookup, shift_, scope.stamp().id};
    Digest ancestor;
    for (size_t i = 0; i < digests.size(); ++i) {
      if (!IsSampled(digests[i], call.shift) || call.blocks == kSampledBlocks) continue;
      queue_.blocks.push_back({digests[i], mean_size_, call.scope_id});
      ++call.blocks;
      if (i >= run) continue;
      ++call.stored;
      ancestor = digests[i];
    }
    // The engine's put will continue from there.
    if (run > 0) NoteEnd(digests[run - 1], ancestor);
    if (call.blocks == 0) return;
    call.keys = std::exchange(unqueued_keys_, 0);
    call.hits = std::exchange(unqueued_hits_, 0);
    Queue(call, lock);
  }

  void Observe(const ObservedCall& observed) override {
    std::unique_lock lock(mutex_);
    const bool puts = observed.kind == CallKind::kPut;
    if (puts) Calibrate(observed.blocks);
    SampledCalls::Call call{observed.kind, shift_, observed.scope.stamp().id};
    Digest previous;
    Digest ancestor;  // The nearest that is sampled.
    for (const CalledBlock& block : observed.blocks) {
      if (block.parent != previous) ancestor = SampledAt(block.parent);
      previous = block.digest;
      if (!IsSampled(block.digest, call.shift)) continue;
      queue_.blocks.push_back(
          {block.digest, block.size, call.scope_id, std::exchange(ancestor, block.digest)});
      ++call.blocks;
    }
    if (puts) NoteEnd(previous, ancestor);
    if (call.blocks > 0 || call.kind == CallKind::kClear) Queue(call, lock);
  }

  void FillStats(Stats& stats) {
    const std::scoped_lock playing(simulation_mutex_);
    CatchUp();
    for (size_t i = 0; i < Miniatures::kPercents.size(); ++i) {
      Estimate& estimate = stats.estimates.emplace_back(simulation_.EstimateOf(i));
      estimate.capacity_bytes = size_.capacity_bytes * estimate.capacity_percent / 100;
    }
  }

 private:
  /// Where a call's chain ended, and the last sampled block on the way there.
  struct End {
    uint64_t last = 0;
    Digest sampled;
  };

  void NoteEnd(Digest last, Digest sampled) {
    ends_[last.low % ends_.size()] = {last.low, sampled};
  }

  [[nodiscard]] Digest SampledAt(Digest last) const {
    const End& end = ends_[last.low % ends_.size()];
    return end.last == last.low ? end.sampled : last;
  }

  void Calibrate(std::span<const CalledBlock> blocks) {
    const bool first = put_blocks_ == 0;
    for (const CalledBlock& block : blocks) put_bytes_ += block.size;
    put_blocks_ += blocks.size();
    mean_size_ = std::max<uint64_t>(put_bytes_ / put_blocks_, 1);
    const int fitting =
        static_cast<int>(std::bit_width(size_.usual_bytes / mean_size_ / kSampledBlocks));
    // A denser sample starts the simulation again, so only one that is far too thin is changed.
    if (first || fitting > shift_ + 1 || fitting + 3 <= shift_) shift_ = fitting;
  }

  void Queue(const SampledCalls::Call& call, std::unique_lock<std::mutex>& lock) {
    queue_.calls.emplace_back(call).end = queue_.blocks.size();
    const size_t queued = std::max(queue_.calls.size(), queue_.blocks.size());
    lock.unlock();
    if (queued >= kMaxQueued) return Play();
    if (queued < kWorthPlaying || posted_.exchange(true)) return;
    const auto task = [this] {
      posted_ = false;
      Play();
    };
    if (!player_.Post(task)) task();
  }

  void Play() {
    const std::scoped_lock playing(simulation_mutex_);
    CatchUp();
  }

  /// Needs the simulation's mutex.
  void CatchUp() {
    std::unique_lock lock(mutex_);
    const SampledCalls taken = std::exchange(queue_, {});
    lock.unlock();
    simulation_.Play(taken);
    lock.lock();
    if (simulation_.blocks() > kMaxSimulatedBlocks && !taken.calls.empty())
      shift_ = std::max(shift_, taken.calls.back().shift + 1);
  }

  const PoolSize size_;
  std::mutex simulation_mutex_;  // Taken first.
  Simulation simulation_;
  std::mutex mutex_;
  SampledCalls queue_;
  int shift_ = 0;
  uint64_t put_bytes_ = 0;
  uint64_t put_blocks_ = 0;
  uint64_t mean_size_ = 1;
  uint64_t unqueued_keys_ = 0;
  uint64_t unqueued_hits_ = 0;
  std::array<End, kRememberedEnds> ends_{};
  std::atomic<bool> posted_ = false;
  TaskQueue player_{"kvtier-estimate", 1};  // Last, since its thread uses the rest.
};

}  // namespace

void StartEstimating(Pool& pool, const Config& config) {
  const std::optional<PoolSize> size = SizeOfPool(pool, config);
  if (!size) return;
  const auto estimator = std::make_shared<Estimator>(config, *size);
  pool.observers().Add(estimator,
                       {CallKind::kLookup, CallKind::kPut, CallKind::kRemove, CallKind::kClear});
  pool.AddToStats([estimator](Stats& stats) { estimator->FillStats(stats); });
}

}  // namespace kvtier
