#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "tier/location.h"

namespace kvtier {

/// A set of free byte ranges of one device. Not thread-safe: the owning tier's lock guards it.
class ExtentAllocator {
 public:
  /// Takes one run, or up to `max_runs` of the largest if none is large enough.
  /// Successive calls take neighbouring bytes where they can, so that a batch is one transfer;
  /// `batch_bytes`, what the batch still needs, picks a run with room for all of it.
  [[nodiscard]] bool Allocate(uint64_t size_bytes, uint64_t batch_bytes, size_t max_runs,
                              Extents& taken);
  void Free(Extent extent);

  /// Takes exactly this extent. False, with nothing taken, if any of it is not free.
  [[nodiscard]] bool Claim(Extent extent);
  /// Take up to `size_bytes`, in any number of runs.
  std::vector<Extent> TakeLowest(uint64_t size_bytes);
  std::vector<Extent> TakeHighest(uint64_t size_bytes);
  /// Every free run, by address.
  std::vector<Extent> Runs();

  [[nodiscard]] uint64_t free_bytes() const { return free_bytes_; }

 private:
  using ByOffset = std::map<uint64_t, uint64_t>;

  std::vector<Extent> TakeFromEnd(uint64_t size_bytes, bool highest);
  /// Puts `carving_` and `gathering_` into the trees.
  void Settle();
  /// Adds a run to the trees, joined with its neighbours.
  void Insert(Extent extent);
  Extent Remove(ByOffset::iterator run);

  ByOffset by_offset_;
  std::set<std::pair<uint64_t, uint64_t>> by_size_;
  // Batches allocate and free neighbours, so these two runs spare most calls the trees.
  Extent carving_;
  Extent gathering_;
  uint64_t free_bytes_ = 0;
};

}  // namespace kvtier
