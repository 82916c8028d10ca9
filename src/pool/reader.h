#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/counter.h"
#include "pool/flights.h"
#include "pool/stack.h"

namespace kvtier {

enum class ReadMode : uint8_t {
  kWhole,
  kRanges,
  kWarm,  ///< Only bring blocks into the front tier.
};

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
  Lent* lent = nullptr;
};

/// What the blocks of one read have in common.
struct Reading {
  ReadMode mode;
  Deadline deadline;
  Gpu* gpu = nullptr;   ///< Where their buffers are.
  bool shared = false;  ///< See ReadOp.
  /// The tiers to look in, by index.
  size_t first_tier = 0;
  size_t end_tier = SIZE_MAX;
};

/// The get path: nearest tier first, falling through on failure, and promoting what it reads from
/// disk. Thread-safe.
class Reader {
 public:
  Reader(Stack& stack, const Config& config)
      : stack_(stack),
        promote_(config.promote_on_read && stack.front()),
        promote_to_gpu_(config.promote_on_read && stack.gpu_tier() != nullptr) {}

  /// Reads one window of blocks.
  void Read(const Scope& scope, std::span<Wanted> blocks, Reading reading);

  [[nodiscard]] bool promotes() const { return promote_; }
  [[nodiscard]] uint64_t promotions() const { return promotions_.value(); }
  [[nodiscard]] uint64_t shared_reads() const { return shared_reads_.value(); }

 private:
  class Pass;

  Stack& stack_;
  const bool promote_;
  const bool promote_to_gpu_;
  Flights flights_;
  Counter promotions_;
  Counter shared_reads_;
};

}  // namespace kvtier
