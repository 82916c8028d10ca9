#include "tier/block_table.h"

#include <utility>

namespace kvtier {

BlockTable::BlockTable() {
  entries_.Ensure(1);  // kNoSlot's, which is never listed.
  buckets_.Ensure(1024);
}

Slot BlockTable::Create() {
  if (first_unused_ == kNoSlot) {
    entries_.Ensure(entries_.size() + 1);
    return slot_limit() - 1;
  }
  const Slot slot = first_unused_;
  first_unused_ = std::exchange(entries_[slot].scope, 0);
  return slot;
}

void BlockTable::Destroy(Slot slot) {
  entries_[slot] = {};
  entries_[slot].scope = std::exchange(first_unused_, slot);
}

void BlockTable::List(Slot slot) {
  if (listed_ >= buckets_.size() / 4 * 3) {
    MappedArray<Bucket> old;
    old.Ensure(buckets_.size() * 2);
    std::swap(old, buckets_);
    hint_base_ = reinterpret_cast<uintptr_t>(&buckets_[0]);
    hint_mask_ = buckets_.size() - 1;
    for (size_t at = 0; at < old.size(); ++at) {
      if (old[at].slot != kNoSlot) Place(old[at]);
    }
  }
  Place({Tag(entries_[slot].digest), slot});
  entries_[slot].listed = 1;
  ++listed_;
}

void BlockTable::Place(Bucket bucket) {
  size_t at = Home(bucket.tag);
  while (buckets_[at].slot != kNoSlot) at = Next(at);
  buckets_[at] = bucket;
}

void BlockTable::Unlist(Slot slot) {
  size_t gap = Home(Tag(entries_[slot].digest));
  while (buckets_[gap].slot != slot) gap = Next(gap);
  // Close the gap with each later bucket whose probe passes through it.
  const size_t mask = buckets_.size() - 1;
  for (size_t at = Next(gap); buckets_[at].slot != kNoSlot; at = Next(at)) {
    if (((at - Home(buckets_[at].tag)) & mask) >= ((at - gap) & mask)) {
      buckets_[gap] = buckets_[at];
      gap = at;
    }
  }
  buckets_[gap] = {};
  entries_[slot].listed = 0;
  --listed_;
}

Slot BlockTable::Find(Digest digest) const {
  const uint32_t tag = Tag(digest);
  for (size_t at = Home(tag); buckets_[at].slot != kNoSlot; at = Next(at)) {
    const Bucket bucket = buckets_[at];
    if (bucket.tag == tag && entries_[bucket.slot].digest == digest) return bucket.slot;
  }
  return kNoSlot;
}

void BlockTable::FindAll(std::span<const Digest> digests, std::span<Slot> slots) const {
  for (const Digest& digest : digests) Prefetch(digest);
  for (size_t i = 0; i < digests.size(); ++i) {
    const uint32_t tag = Tag(digests[i]);
    size_t at = Home(tag);
    while (buckets_[at].slot != kNoSlot && buckets_[at].tag != tag) at = Next(at);
    slots[i] = buckets_[at].slot;
    __builtin_prefetch(&entries_[slots[i]]);
  }
  for (size_t i = 0; i < digests.size(); ++i) {
    if (slots[i] != kNoSlot && entries_[slots[i]].digest != digests[i]) slots[i] = Find(digests[i]);
  }
}

}  // namespace kvtier
