#pragma once

#include <span>
#include <unordered_set>

#include "policy/write_budget.h"
#include "tier/inventory.h"

namespace kvtier {

/// Holds a tier to its write budget. Thread-safe, through the inventory's lock.
class Admission {
 public:
  Admission(Inventory& inventory, double terabytes_per_day, Clock clock)
      : inventory_(inventory), budget_(terabytes_per_day, std::move(clock)) {}

  /// Returns the ops that may go on to be reserved, and sets the others to kTail.
  std::vector<WriteOp*> Admit(std::span<WriteOp* const> ops);
  /// Takes those once they have been tried. The ones that are to be tried again have paid already.
  void Settle(std::span<WriteOp* const> admitted);
  void NoteUses(std::span<const Digest> digests);
  /// Needs the lock.
  void FillStats(TierStats& stats) const;

 private:
  Inventory& inventory_;
  WriteBudget budget_;
  std::unordered_set<Digest, Digest::Hash> paid_;
  uint64_t refused_ = 0;
  uint64_t refused_bytes_ = 0;
};

}  // namespace kvtier
