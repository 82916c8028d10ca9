#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "base/mapping.h"
#include "block/identity.h"
#include "policy/eviction_policy.h"

namespace kvtier {

/// Addresses on a volume are below this.
inline constexpr uint64_t kAddressLimit = uint64_t{1} << 50;
inline constexpr size_t kMaxVolumes = 64;

/// What a tier keeps in RAM for one block.
struct alignas(64) Entry {
  Digest digest;
  uint64_t offset : 50;  ///< Of its first extent.
  uint64_t volume : 6;
  uint64_t listed : 1;     ///< In the index. An entry that is not lives only while it is pinned.
  uint64_t committed : 1;  ///< Has been listed.
  uint64_t split : 1;      ///< Has more than one extent.
  uint64_t seen : 1;       ///< See Location.
  uint64_t in_manifest : 1;
  uint64_t linked : 1;     ///< The policy knows it.
  uint64_t ghost : 1;      ///< See Chains.
  uint64_t departing : 1;  ///< The policy has let go of it. See Tier::SpillTo().
  uint64_t write_id;
  uint64_t sequence;
  uint64_t header_at;
  uint32_t header_bytes;
  uint32_t size_less_one;
  uint32_t pins;
  uint32_t scope;  ///< Its ScopeStamp, by number.

  [[nodiscard]] uint64_t size() const { return uint64_t{size_less_one} + 1; }
};
static_assert(sizeof(Entry) == 64, "one cache line");

/// Entries by slot, and an index from digests to slots. Not thread-safe.
class BlockTable {
 public:
  BlockTable();

  /// Returns the slot of a zeroed entry. Invalidates references to others.
  Slot Create();
  /// The entry must not be listed.
  void Destroy(Slot slot);

  /// Puts an entry in the index, which must not have its digest.
  void List(Slot slot);
  void Unlist(Slot slot);

  [[nodiscard]] Slot Find(Digest digest) const;
  /// The same for a batch, whose cache misses overlap.
  void FindAll(std::span<const Digest> digests, std::span<Slot> slots) const;
  /// Brings in the buckets that a probe is likely to read.
  void Prefetch(Digest digest) const {
    Preload(&buckets_[Home(Tag(digest))]);
    Preload(&buckets_[Home(Tag(digest) + kLikelyProbes)]);
  }

  /// Starts fetching a digest's bucket. Any thread may call it at any time: it is only a hint,
  /// which does no harm if the buckets have just moved.
  void Anticipate(Digest digest) const {
    const uintptr_t at =
        hint_base_.load(std::memory_order_relaxed) +
        (Tag(digest) & hint_mask_.load(std::memory_order_relaxed)) * sizeof(Bucket);
    for (const uintptr_t address : {at, at + kLikelyProbes * sizeof(Bucket)}) {
      __builtin_prefetch(
          reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
    }
  }

  Entry& operator[](Slot slot) { return entries_[slot]; }
  const Entry& operator[](Slot slot) const { return entries_[slot]; }

  /// Every slot is below this.
  [[nodiscard]] Slot slot_limit() const { return static_cast<Slot>(entries_.size()); }
  [[nodiscard]] uint64_t listed() const { return listed_; }
  [[nodiscard]] uint64_t MemoryBytes() const { return entries_.bytes() + buckets_.bytes(); }

 private:
  /// Linear probing. The tag fixes a bucket's home, so neither growth nor deletion reads entries.
  struct Bucket {
    uint32_t tag;
    Slot slot;
  };

  /// Most probes end within this many buckets of their home.
  static constexpr uint32_t kLikelyProbes = 3;

  static uint32_t Tag(Digest digest) { return static_cast<uint32_t>(digest.high); }
  [[nodiscard]] size_t Home(uint32_t tag) const { return tag & (buckets_.size() - 1); }
  [[nodiscard]] size_t Next(size_t at) const { return (at + 1) & (buckets_.size() - 1); }
  void Place(Bucket bucket);

  MappedArray<Entry> entries_;
  MappedArray<Bucket> buckets_;
  std::atomic<uintptr_t> hint_base_ = 0;
  std::atomic<size_t> hint_mask_ = 0;
  Slot first_unused_ = kNoSlot;  // Unused entries are linked through `scope`.
  uint64_t listed_ = 0;
};

}  // namespace kvtier
