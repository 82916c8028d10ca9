#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "tier/inventory.h"
#include "tier/volume.h"

namespace kvtier {

/// Finds room for new blocks: it evicts, grows volumes, and lays batches out so that neighbours in
/// a chain are neighbours on a drive. Thread-safe, through the inventory's lock.
class Reserver {
 public:
  Reserver(Inventory& inventory, const Volumes& volumes)
      : inventory_(inventory), volumes_(volumes) {}

  /// See Tier::Reserve() and, for `spills`, Tier::SpillTo(). Returns whether blocks are to depart.
  bool Reserve(std::span<WriteOp* const> ops, bool spills);

 private:
  class Batch;

  void Remember(Digest end);

  Inventory& inventory_;
  const Volumes& volumes_;
  size_t next_volume_ = 0;
  /// Set from passing the high watermark until reaching the low one.
  bool draining_ = false;
  /// The ends of chains that were refused lately. A block that continues one could never be reached
  /// from its head, so it may not evict.
  std::array<Digest, 64> refused_{};
  size_t next_refused_ = 0;
};

}  // namespace kvtier
