#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/counter.h"
#include "pool/flights.h"
#include "pool/hit_counts.h"
#include "pool/mover.h"
#include "pool/stack.h"

namespace kvtier {

enum class ReadMode : uint8_t {
  kWhole,
  kRanges,
  kWarm,  ///< Only bring blocks into the front tier.
};

/// Whether a read whose last piece ends at `end` suits a block of this size.
constexpr bool Fits(ReadMode mode, uint64_t end, uint64_t size) {
  return mode == ReadMode::kWhole ? end == size : end <= size;
}

/// A pinned block that another process is to read for itself.
struct Lent {
  Tier* tier = nullptr;
  Lease lease;
  /// It has just come up from a drive, whose hit it is.
  bool promoted = false;
};

/// One block of a read.
struct Wanted {
  std::string_view key;
  Digest digest;
  Pieces into;
  /// The write that is wanted, or 0 for any; after a hit, the one that was read.
  uint64_t write_id = 0;
  Status status = Status::kMiss;
  /// If set, a hit leaves its pin here for the caller to release, and `into` only gives sizes.
  /// kOk with no pin means that the block may be in a shared tier, and cannot be lent.
  Lent* lent = nullptr;
};

/// What the blocks of one read have in common.
struct Reading {
  ReadMode mode;
  Deadline deadline;
  Gpu* gpu = nullptr;   ///< Where their buffers are.
  bool shared = false;  ///< See ReadOp.
  /// The levels to look in, by index.
  size_t first_tier = 0;
  size_t end_tier = SIZE_MAX;
  /// For a peer's read: neither other peers nor shared tiers are asked.
  bool own_tiers_only = false;
};

/// The get path: nearest tier first, falling through on failure, and promoting what it reads.
/// Thread-safe.
class Reader {
 public:
  Reader(Stack& stack, Mover& mover);

  /// Reads one window of blocks.
  void Read(const Scope& scope, std::span<Wanted> blocks, Reading reading);

  /// Whether some tier's blocks go to the front tier at their first hit.
  [[nodiscard]] bool promotes() const { return promotes_; }
  [[nodiscard]] uint64_t promotions() const { return promotions_.value(); }
  [[nodiscard]] uint64_t shared_reads() const { return shared_reads_.value(); }

 private:
  class Pass;

  Stack& stack_;
  Mover& mover_;
  const bool promotes_;
  HitCounts hit_counts_;
  Flights flights_;
  Counter promotions_;
  Counter shared_reads_;
};

}  // namespace kvtier
