#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "pool/reader.h"

namespace kvtier {

/// A block whose device read another caller is making, or has just made.
struct Follower {
  Wanted* wanted;
  BlockInfo block;
  std::shared_ptr<Flights::Flight> flight;
};

/// Runs a function when it goes out of scope.
template <typename Function>
struct AtExit {
  explicit AtExit(Function its_function) : function(std::move(its_function)) {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() { function(); }
  Function function;
};

/// One walk down the tiers.
class Reader::Pass {
 public:
  /// With `may_follow`, blocks that others are reading are left in followers().
  Pass(Reader& reader, const Scope& scope, const Reading& reading, bool may_follow)
      : reader_(reader),
        stack_(reader.stack_),
        scope_(scope),
        reading_(reading),
        mode_(reading.mode),
        deadline_(reading.deadline),
        may_follow_(may_follow) {}

  void Run(std::vector<Wanted*> pending);

  std::vector<Follower>& followers() { return followers_; }

 private:
  class LocalRead;
  class SharedRead;

  /// These set to null the blocks that become followers.
  void ReadLocal(const Level& level, std::span<Wanted*> pending);
  /// Takes a shared tier's level, or the stack's peers().
  void ReadShared(const Level& level, std::span<Wanted*> pending);

  /// Whether a block whose lease is filled in is to be read.
  bool Prepare(const Level& level, Wanted& wanted, ReadOp& op) const;
  /// Counts a hit on a whole block, and says whether it is to go up.
  [[nodiscard]] bool Rises(const Level& level, Digest digest) const;
  /// Whether what goes up from `level` is read straight into the front tier.
  [[nodiscard]] bool LandsInFront(const Level& level) const {
    return level.persistent() && stack_.front() != nullptr;
  }
  [[nodiscard]] WriteOp CopyFor(const ReadOp& op, Digest digest) const {
    return CopyOf(op.lease, digest, op.lease.parent, scope_.stamp(), HeaderBytes(op.block));
  }
  /// Commits the copies in the front tier whose reads succeeded, and sees to what follows from it.
  void FinishPromotion(const Level& level, const Origin& origin, std::span<ReadOp* const> reads,
                       std::span<WriteOp* const> copies);
  /// Copies what the caller has just been given into a tier, if that has room at once.
  void CopyFromCaller(const Level& level, const Origin& origin, Tier& to,
                      std::span<const std::pair<const ReadOp*, Digest>> reads);
  /// Whether hits in `level` are copied to the GPU tier, which is in the first group.
  [[nodiscard]] bool KeepsOnGpu(const Level& level) const {
    return reading_.gpu != nullptr && stack_.gpu_tier() != nullptr && level.group > 0;
  }
  static void HandOver(Wanted& wanted, Tier& tier, Lease& lease, bool promoted = false);
  static void Report(const ReadOp& op, Wanted& wanted);

  Reader& reader_;
  Stack& stack_;
  const Scope& scope_;
  const Reading reading_;
  const ReadMode mode_;
  const Deadline deadline_;
  const bool may_follow_;
  std::vector<Follower> followers_;
};

}  // namespace kvtier
