#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "pool/stack.h"
#include "pool/write_behind.h"

namespace kvtier {

/// The put path. Thread-safe.
class Writer {
 public:
  /// Takes the capacities of the first tiers in host and in GPU memory.
  Writer(Stack& stack, Mover& mover, const Config& config, uint64_t memory_bytes,
         uint64_t gpu_bytes);

  /// Fills in all that an op for a new block needs but its bytes.
  static void Describe(WriteOp& op, const BlockInfo& block, Digest digest, Digest parent);
  /// The first of `count` ids that no other write, in any process, is likely to have.
  uint64_t NewWriteIds(uint64_t count) { return next_write_id_.fetch_add(count); }

  /// Stores one window of blocks. An op that is kReserved is in the front tier's memory already.
  void Put(std::span<WriteOp> ops, std::span<Status> statuses, Deadline deadline);
  /// The two halves of a Put() into one memory tier, between which another process writes the
  /// kReserved ops and their headers. Repeats become kExists. The caller releases the leases.
  void Offer(Tier& tier, std::span<WriteOp* const> ops, Deadline deadline);
  /// Takes the ops that are kWritten or kExists. False if the disk's queue stayed full.
  bool Publish(Tier& tier, std::span<WriteOp* const> ops, Deadline deadline);

  void CountRejected(uint64_t Rejections::* reason, uint64_t blocks);
  [[nodiscard]] Rejections rejections();

  [[nodiscard]] uint64_t window_bytes() const { return window_bytes_; }
  [[nodiscard]] bool strict() const { return strict_; }
  /// Whether a put's bytes may be written straight into the front tier. A strict one goes to disk
  /// first, so it has nothing to gain from that.
  [[nodiscard]] bool lends_room() const { return !strict_ && stack_.enters_at_top(); }
  /// Null if nothing is written behind.
  [[nodiscard]] WriteBehind* write_behind() const { return write_behind_.get(); }

 private:
  std::vector<WriteOp*> WithoutRepeats(std::span<WriteOp* const> ops, const Tier* target,
                                       Deadline deadline);
  void FindShared(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
                  Deadline deadline);
  /// Whether blocks that are put in this memory tier are copied further down.
  [[nodiscard]] bool WritesBehind(const Tier& tier) const;
  /// Calls `store` with a Stack::Publish, once the ops have a place in the queue if they need one.
  template <typename Store>
  bool WithQueueRoom(Tier& tier, std::span<WriteOp* const> ops, Deadline deadline, Store store);
  std::vector<WriteOp*> ToMemory(Tier& tier, std::vector<WriteOp*> ops, Deadline deadline);
  std::vector<WriteOp*> ToPersistent(const Level& level, const std::vector<WriteOp*>& ops,
                                     Deadline deadline);
  void KeepInFront(const Origin& from, std::span<WriteOp* const> stored);

  Stack& stack_;
  Mover& mover_;
  const bool strict_;
  std::unique_ptr<WriteBehind> write_behind_;
  uint64_t window_bytes_ = kWindowBytes;
  std::atomic<uint64_t> next_write_id_;
  std::mutex rejections_mutex_;
  Rejections rejections_;
};

}  // namespace kvtier
