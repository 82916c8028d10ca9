#include "cluster/master/directory.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>

#include "base/mapping.h"
#include "base/random.h"
#include "cluster/master/mix.h"

namespace kvtier::cluster {

/// A table with linear probing, between 30% and 80% full, in a mapping of its own so that what it
/// frees goes back to the system. A block has one slot however many hold it, so a popular one does
/// not lengthen its neighbours' probes.
class BlockDirectory::Shard {
 public:
  /// Needs no lock: a hint about an address that has since been freed is harmless.
  void Prefetch(uint64_t hash) const {
    const uintptr_t at = start_hint_.load(std::memory_order_relaxed) +
                         Scale(hash, size_hint_.load(std::memory_order_relaxed)) * sizeof(Slot);
    // NOLINTBEGIN(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(at));
    __builtin_prefetch(reinterpret_cast<const void*>(at + 64));
    // NOLINTEND(performance-no-int-to-ptr)
  }

  void Find(const Digest& digest, uint64_t hash, std::vector<Spot>& found) {
    if (used_ == 0) return;
    const Slot& slot = Seek(digest, hash);
    if (slot.crowded()) {
      found.insert(found.end(), CrowdOf(slot).begin(), CrowdOf(slot).end());
    } else if (!slot.empty()) {
      found.push_back(slot.spot);
    }
  }

  /// Returns whether the location is new.
  bool Set(const Digest& digest, uint64_t hash, Spot spot) {
    if (used_ * 5 >= slots_.size() * 4) Resize(used_ + 1);
    Slot& slot = Seek(digest, hash);
    if (slot.empty()) {
      slot = {digest, spot};
      ++used_;
      return true;
    }
    if (!slot.crowded()) {
      const bool is_new = slot.spot.holder() != spot.holder();
      slot.spot = is_new ? NewCrowd({slot.spot, spot}) : spot;
      return is_new;
    }
    std::vector<Spot>& crowd = CrowdOf(slot);
    const auto known = std::ranges::find(crowd, spot.holder(), &Spot::holder);
    if (known == crowd.end()) {
      crowd.push_back(spot);
      return true;
    }
    *known = spot;
    return false;
  }

  /// Returns whether there was such a location.
  bool Erase(const Digest& digest, uint64_t hash, Holder holder) {
    if (used_ == 0) return false;
    Slot& slot = Seek(digest, hash);
    if (slot.empty()) return false;
    bool erased = false;
    Thin(slot, [&](Spot spot) {
      erased |= spot.holder() == holder;
      return spot.holder() == holder;
    });
    ShrinkIfSparse();
    return erased;
  }

  template <typename Doomed>
  void Sweep(Doomed doomed) {
    for (Slot& slot : slots_) {
      // Closing a hole moves a later slot into it.
      while (!slot.empty() && Thin(slot, doomed)) continue;
    }
    ShrinkIfSparse();
  }

  std::mutex mutex;
  uint64_t seed = 0;

 private:
  struct Slot {
    [[nodiscard]] bool empty() const { return spot.bits == 0; }
    /// Then the holder's bits number a crowd, from 1.
    [[nodiscard]] bool crowded() const { return !empty() && spot.tiers() == 0; }

    Digest digest;
    Spot spot;
  };

  [[nodiscard]] size_t After(size_t at) const { return at + 1 == slots_.size() ? 0 : at + 1; }

  /// The block's slot, or the empty one where it would go.
  Slot& Seek(const Digest& digest, uint64_t hash) {
    size_t at = Scale(hash, slots_.size());
    while (!slots_[at].empty() && slots_[at].digest != digest) at = After(at);
    return slots_[at];
  }

  std::vector<Spot>& CrowdOf(const Slot& slot) { return crowds_[slot.spot.holder() - 1]; }

  Spot NewCrowd(std::vector<Spot> spots) {
    if (free_crowds_.empty()) {
      crowds_.push_back(std::move(spots));
      return Spot::Of(crowds_.size(), 0);
    }
    const uint32_t number = free_crowds_.back();
    free_crowds_.pop_back();
    crowds_[number - 1] = std::move(spots);
    return Spot::Of(number, 0);
  }

  /// Drops a block's doomed spots. Returns whether that vacated its slot.
  template <typename Doomed>
  bool Thin(Slot& slot, Doomed doomed) {
    if (slot.crowded()) {
      std::vector<Spot>& crowd = CrowdOf(slot);
      std::erase_if(crowd, doomed);
      if (crowd.size() * 4 < crowd.capacity()) crowd.shrink_to_fit();
      if (crowd.size() > 1) return false;
      free_crowds_.push_back(static_cast<uint32_t>(slot.spot.holder()));
      const std::vector<Spot> rest = std::exchange(crowd, {});
      if (free_crowds_.size() == crowds_.size()) {
        crowds_ = decltype(crowds_)();
        free_crowds_ = decltype(free_crowds_)();
      }
      if (!rest.empty()) {
        slot.spot = rest.front();
        return false;
      }
    } else if (!doomed(slot.spot)) {
      return false;
    }
    Vacate(&slot - slots_.data());
    return true;
  }

  void Vacate(size_t hole) {
    const auto distance = [&](size_t from, size_t to) {
      return to >= from ? to - from : to + slots_.size() - from;
    };
    for (size_t at = After(hole); !slots_[at].empty(); at = After(at)) {
      const size_t home = Scale(Mix(slots_[at].digest, seed), slots_.size());
      if (distance(home, at) >= distance(hole, at)) slots_[std::exchange(hole, at)] = slots_[at];
    }
    slots_[hole] = {};
    --used_;
  }

  void ShrinkIfSparse() {
    if (used_ * 10 < slots_.size() * 3 && BytesFor(used_) < mapping_.size()) Resize(used_);
  }

  static uint64_t BytesFor(size_t blocks) { return RoundUp(blocks * 2 * sizeof(Slot), kPageBytes); }

  void Resize(size_t blocks) {
    const Mapping old_mapping =
        std::exchange(mapping_, blocks == 0 ? Mapping() : Mapping(BytesFor(blocks)));
    const std::span<Slot> old = std::exchange(
        slots_, {reinterpret_cast<Slot*>(mapping_.data()), mapping_.size() / sizeof(Slot)});
    // Writing first costs each page one fault, where a read and then a write would cost two.
    std::ranges::fill(slots_, Slot());
    for (const Slot& slot : old) {
      if (!slot.empty()) Seek(slot.digest, Mix(slot.digest, seed)) = slot;
    }
    start_hint_.store(reinterpret_cast<uintptr_t>(slots_.data()), std::memory_order_relaxed);
    size_hint_.store(slots_.size(), std::memory_order_relaxed);
  }

  std::span<Slot> slots_;
  size_t used_ = 0;
  std::atomic<uintptr_t> start_hint_ = 0;
  std::atomic<size_t> size_hint_ = 0;
  Mapping mapping_;
  std::vector<std::vector<Spot>> crowds_;
  std::vector<uint32_t> free_crowds_;
};

BlockDirectory::BlockDirectory(uint32_t shards)
    : seed_(RandomId(UINT64_MAX)),
      shard_count_(shards),
      shards_(std::make_unique<Shard[]>(shards)) {
  for (Shard& shard : std::span(shards_.get(), shards)) shard.seed = seed_;
}

BlockDirectory::~BlockDirectory() = default;

// The low bits choose the shard, and the high ones the slot.
BlockDirectory::Shard& BlockDirectory::ShardOf(uint64_t hash) {
  return shards_[Scale(hash << 32, shard_count_)];
}

template <typename DigestAt, typename Visit>
void BlockDirectory::ForEach(size_t count, DigestAt digest_at, Visit visit) {
  // Nearly every probe misses the CPU's cache, so those of a group are started together.
  std::array<uint64_t, 16> hashes{};
  for (size_t start = 0; start < count; start += hashes.size()) {
    const size_t size = std::min(hashes.size(), count - start);
    for (size_t i = 0; i < size; ++i) {
      hashes[i] = Mix(digest_at(start + i), seed_);
      ShardOf(hashes[i]).Prefetch(hashes[i]);
    }
    for (size_t i = 0; i < size; ++i) {
      Shard& shard = ShardOf(hashes[i]);
      const std::scoped_lock lock(shard.mutex);
      visit(start + i, shard, hashes[i]);
    }
  }
}

void BlockDirectory::Apply(Holder holder, std::span<const Holding> changes) {
  int64_t gained = 0;
  ForEach(
      changes.size(), [&](size_t i) { return changes[i].digest; },
      [&](size_t i, Shard& shard, uint64_t hash) {
        const auto& [digest, tiers] = changes[i];
        if (tiers != 0) {
          gained += shard.Set(digest, hash, Spot::Of(holder, tiers));
        } else {
          gained -= shard.Erase(digest, hash, holder);
        }
      });
  Recount(holder, gained);
}

Spots BlockDirectory::Find(std::span<const Digest> digests) {
  Spots spots;
  spots.all.reserve(digests.size());
  spots.ends.reserve(digests.size());
  ForEach(
      digests.size(), [&](size_t i) { return digests[i]; },
      [&](size_t i, Shard& shard, uint64_t hash) {
        shard.Find(digests[i], hash, spots.all);
        spots.ends.push_back(spots.all.size());
      });
  return spots;
}

Census BlockDirectory::Count() {
  const std::scoped_lock lock(census_mutex_);
  return census_;
}

void BlockDirectory::Recount(Holder holder, int64_t change) {
  const std::scoped_lock lock(census_mutex_);
  census_[holder] += change;
  if (census_[holder] == 0) census_.erase(holder);
}

void BlockDirectory::Sweep(const Holders& dead, const std::stop_token& stop) {
  Census swept;
  std::vector<bool> suspects(1 << 16);  // Spares most spots a look in the map.
  for (const Holder holder : dead) {
    swept[holder] = 0;
    suspects[holder % (1 << 16)] = true;
  }
  for (Shard& shard : std::span(shards_.get(), shard_count_)) {
    if (stop.stop_requested()) break;
    const std::scoped_lock lock(shard.mutex);
    shard.Sweep([&](Spot spot) {
      const auto tally =
          suspects[spot.holder() % (1 << 16)] ? swept.find(spot.holder()) : swept.end();
      if (tally == swept.end()) return false;
      ++tally->second;
      return true;
    });
  }
  for (const auto& [holder, count] : swept) Recount(holder, -count);
  malloc_trim(0);  // The crowds were on the heap.
}

}  // namespace kvtier::cluster
