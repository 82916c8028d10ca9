#include "pool/writer.h"

#include <algorithm>
#include <random>
#include <utility>

namespace kvtier {
namespace {

/// Never 0, which callers pass for "any write", and below 2^63, so that signed arrays hold it.
uint64_t FirstWriteId() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1, uint64_t{1} << 62)(source);
}

}  // namespace

Writer::Writer(Stack& stack, const Config& config, uint64_t memory_bytes)
    : stack_(stack),
      strict_(config.durability == Durability::kStrict),
      next_write_id_(FirstWriteId()) {
  if (strict_ || memory_bytes == 0 || stack.persistent().empty()) return;
  const uint64_t bound = std::min(config.write_behind_bytes, memory_bytes / 2);
  write_behind_ = std::make_unique<WriteBehind>(stack, bound, config.timeouts);
  // So that the drive works on one window while the next is being copied.
  window_bytes_ = std::min(kWindowBytes / 4, bound / 4);
}

void Writer::Describe(WriteOp& op, const BlockInfo& block, Digest digest, Digest parent) {
  op.block = block;
  op.digest = digest;
  op.parent = parent;
  op.stamp = block.scope->stamp();
  op.header_bytes = HeaderBytes(block);
}

void Writer::Put(std::span<WriteOp> ops, std::span<Status> statuses, Deadline deadline) {
  std::vector<WriteOp*> left = WithoutRepeats(ops);
  std::ranges::fill(statuses, Status::kOk);
  const auto status_of = [&](const WriteOp* op) -> Status& {
    return statuses[static_cast<size_t>(op - ops.data())];
  };
  for (const auto& tier : stack_.tiers()) {
    if (left.empty() || Now() >= deadline) break;
    if (tier->persistent()) {
      left = ToDisk(*tier, std::move(left), deadline);
    } else if (!strict_) {
      left = ToMemory(*tier, std::move(left), deadline);
    }
    // Those that the queue had no room for go no further, or they would add to the disk's load.
    std::erase_if(left, [&](const WriteOp* op) {
      if (op->state == WriteState::kBusy) status_of(op) = Status::kRejected;
      return op->state == WriteState::kBusy;
    });
  }
  for (const WriteOp* op : left) {
    status_of(op) = op->state == WriteState::kFailed ? Status::kIoError : Status::kRejected;
  }
}

/// The ops whose keys no tier behind the front has. The front finds its own repeats.
std::vector<WriteOp*> Writer::WithoutRepeats(std::span<WriteOp> ops) {
  std::vector<WriteOp*> fresh = PointersTo(ops);
  const auto behind = stack_.tiers().subspan(stack_.front() ? 1 : 0);
  if (behind.empty()) return fresh;
  std::vector<Digest> digests(ops.size());
  std::ranges::transform(ops, digests.begin(), &WriteOp::digest);
  std::vector<uint8_t> found(ops.size());
  for (const auto& tier : behind) tier->Find(digests, found, Probe::kUseAll);
  std::erase_if(fresh, [&](const WriteOp* op) { return found[op - ops.data()] != 0; });
  if (stack_.front() && fresh.size() < ops.size()) {
    stack_.front()->Find(digests, found, Probe::kUseAll);
  }
  return fresh;
}

std::vector<WriteOp*> Writer::ToMemory(Tier& tier, std::vector<WriteOp*> ops, Deadline deadline) {
  if (!write_behind_) {
    return Stack::Write(tier, std::move(ops), deadline,
                        [&](auto written) { tier.Commit(written); });
  }
  uint64_t cost = 0;
  for (const WriteOp* op : ops) cost += write_behind_->CostOf(op->block.size);
  if (!write_behind_->Admit(cost, deadline)) {
    for (WriteOp* op : ops) op->state = WriteState::kBusy;
    return ops;
  }
  WriteBehind::Credit credit(*write_behind_, cost);
  return Stack::Write(tier, std::move(ops), deadline, [&](auto written) {
    tier.Commit(written);
    credit.Spend(tier, written);
  });
}

std::vector<WriteOp*> Writer::ToDisk(Tier& tier, std::vector<WriteOp*> ops, Deadline deadline) {
  // These may continue chains that are still queued, whose blocks must reach the disk first.
  if (write_behind_ && !write_behind_->Drain(deadline)) return ops;
  return Stack::Write(tier, std::move(ops), deadline, [&](auto written) {
    tier.Commit(written);
    if (strict_ && stack_.front()) KeepInFront(tier, written);
  });
}

/// Copies blocks that went straight to disk into memory too, if it has room at once.
void Writer::KeepInFront(Tier& from, std::span<WriteOp* const> stored) {
  std::vector<WriteOp> copies;
  for (WriteOp* op : stored) {
    if (op->state != WriteState::kStored) continue;
    WriteOp& copy =
        copies.emplace_back(CopyOf(op->lease, op->digest, op->parent, op->stamp, op->header_bytes));
    copy.header = std::move(op->header);
    copy.from = op->from;
  }
  Tier& front = *stack_.front();
  // Memory can still hold an earlier write of a key that the disk has evicted.
  std::vector<Digest> digests(copies.size());
  std::ranges::transform(copies, digests.begin(), &WriteOp::digest);
  std::vector<uint8_t> found(copies.size());
  (void)stack_.Remove(stack_.tiers().first(1), digests, found, Now());
  Stack::Write(front, PointersTo(copies), Now(),
               [&](auto written) { stack_.CommitCopies(from, front, written, Now()); });
}

}  // namespace kvtier
