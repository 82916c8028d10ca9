#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/mapping.h"
#include "policy/visits.h"

namespace kvtier {

/// A sample of the blocks that were evicted, so that a return is seen even if it is a miss. Each
/// has one place, and stays until another takes it.
class EvictedBlocks {
 public:
  struct Record {
    uint32_t tag : 24;
    uint32_t returns : 8;
    VisitId visit;  ///< kNoVisit if the place is free.
  };

  /// Makes room for the history of a tier with so many blocks. `forget` gets the records that go.
  template <typename Forget>
  void Fit(uint64_t blocks, Forget forget) {
    if (blocks < 2 * fitted_blocks_) return;
    fitted_blocks_ = blocks;
    // Past this size the sample stays the same. Clearing so many records would hold the tier up,
    // so they wait, unfindable, for others to take their places.
    for (size_t i = 0; records_.size() <= kAmpleRecords && i < records_.size(); ++i) {
      if (records_[i].visit != kNoVisit) forget(std::exchange(records_[i], {}));
    }
    const uint64_t wanted = kFills * blocks;
    records_.Ensure(std::min<uint64_t>(wanted, std::max<uint64_t>(kAmpleRecords, blocks / 2)));
    sample_mask_ = std::bit_floor(std::max<uint64_t>(wanted / 2 / records_.size(), 1)) - 1;
  }

  /// Null if the block is not in the sample.
  Record* PlaceOf(uint64_t id) { return Samples(id) ? &records_[IndexOf(id)] : nullptr; }
  [[nodiscard]] bool Has(uint64_t id) const {
    if (!Samples(id)) return false;
    const Record& record = records_[IndexOf(id)];
    return record.visit != kNoVisit && record.tag == TagOf(id);
  }
  void Prefetch(uint64_t id) const {
    if (Samples(id)) __builtin_prefetch(&records_[IndexOf(id)]);
  }
  static uint32_t TagOf(uint64_t id) { return (id >> 8) & 0xffffff; }
  /// One block in this many is in the sample.
  [[nodiscard]] uint32_t sampling() const { return static_cast<uint32_t>(sample_mask_ + 1); }
  [[nodiscard]] uint64_t MemoryBytes() const { return records_.bytes(); }

 private:
  /// How many fills of the tier it looks back over.
  static constexpr uint32_t kFills = 16;
  /// Up to this many, it spends the memory to remember every block.
  static constexpr uint32_t kAmpleRecords = 1 << 17;

  [[nodiscard]] bool Samples(uint64_t id) const {
    return (id & sample_mask_) == 0 && records_.size() > 0;
  }
  [[nodiscard]] size_t IndexOf(uint64_t id) const { return ((id >> 32) * records_.size()) >> 32; }

  MappedArray<Record> records_;
  uint64_t fitted_blocks_ = 0;
  uint64_t sample_mask_ = 0;
};

}  // namespace kvtier
