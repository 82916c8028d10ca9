#include "pool/writer.h"

#include <algorithm>
#include <utility>

#include "base/random.h"

namespace kvtier {
namespace {

/// Never 0, which callers pass for "any write", and below 2^63, so that signed arrays hold it.
uint64_t FirstWriteId() { return RandomId(uint64_t{1} << 62); }

uint64_t Rejections::* ReasonFor(WriteState state, Deadline deadline) {
  if (state == WriteState::kTail) return &Rejections::long_chain;
  const bool late =
      state == WriteState::kTimeout || (state != WriteState::kNoRoom && Now() >= deadline);
  return late ? &Rejections::deadline : &Rejections::no_room;
}

}  // namespace

Writer::Writer(Stack& stack, Mover& mover, const Config& config, uint64_t memory_bytes,
               uint64_t gpu_bytes)
    : stack_(stack),
      mover_(mover),
      strict_(config.durability == Durability::kStrict),
      next_write_id_(FirstWriteId()) {
  const auto writes_behind = [](const Level& level) {
    return !level.persistent() && !level.through.empty();
  };
  if (strict_ || std::ranges::none_of(stack.levels(), writes_behind)) return;
  uint64_t bound = config.write_behind_bytes;
  for (const uint64_t capacity : {memory_bytes, gpu_bytes}) {
    if (capacity > 0) bound = std::min(bound, capacity / 2);
  }
  write_behind_ = std::make_unique<WriteBehind>(stack, mover, bound, config.timeouts);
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

template <typename Store>
bool Writer::WithQueueRoom(Tier& tier, std::span<WriteOp* const> ops, Deadline deadline,
                           Store store) {
  if (!WritesBehind(tier)) {
    store([&](auto written) { tier.Commit(written); });
    return true;
  }
  uint64_t cost = 0;
  for (const WriteOp* op : ops) cost += write_behind_->CostOf(op->block.size);
  if (!write_behind_->Admit(stack_.LevelOf(tier), cost, deadline)) return false;
  WriteBehind::Credit credit(*write_behind_, cost);
  store([&](auto written) {
    tier.Commit(written);
    credit.Spend(tier, written);
  });
  return true;
}

void Writer::Put(std::span<WriteOp> ops, std::span<Status> statuses, Deadline deadline) {
  if (stack_.bypassed()) return (void)std::ranges::fill(statuses, Status::kRejected);
  // Room that was reserved is in the front tier, and its block stays there.
  const bool reserved = stack_.gpu_tier() != nullptr &&
                        std::ranges::count(ops, WriteState::kReserved, &WriteOp::state) > 0;
  const Route route(stack_.entry().begin() + (reserved ? 1 : 0), stack_.entry().end());
  const bool in_memory = stack_.enters_at_top() && !route.front()->persistent();
  std::ranges::fill(statuses, Status::kOk);
  const auto status_of = [&](const WriteOp* op) -> Status& {
    return statuses[static_cast<size_t>(op - ops.data())];
  };
  const auto offer = [&](const Level& level, std::vector<WriteOp*> left) {
    if (Now() >= deadline) return left;
    if (level.persistent()) {
      left = ToPersistent(level, left, deadline);
    } else if (!strict_) {
      left = ToMemory(*level.local, std::move(left), deadline);
    }
    // Those that the queue had no room for go no further, or they would add to the disk's load.
    const size_t busy = std::erase_if(left, [&](const WriteOp* op) {
      if (op->state == WriteState::kBusy) status_of(op) = Status::kRejected;
      return op->state == WriteState::kBusy;
    });
    CountRejected(&Rejections::busy, busy);
    return left;
  };
  const std::vector<WriteOp*> left = stack_.Place(
      route, WithoutRepeats(PointersTo(ops), in_memory ? route.front()->local : nullptr, deadline),
      offer);
  for (const WriteOp* op : left) {
    status_of(op) = op->state == WriteState::kFailed ? Status::kIoError : Status::kRejected;
    if (op->state != WriteState::kFailed) CountRejected(ReasonFor(op->state, deadline), 1);
  }
}

void Writer::CountRejected(uint64_t Rejections::* reason, uint64_t blocks) {
  if (blocks == 0) return;
  const std::scoped_lock lock(rejections_mutex_);
  rejections_.*reason += blocks;
}

Rejections Writer::rejections() {
  const std::scoped_lock lock(rejections_mutex_);
  return rejections_;
}

void Writer::Offer(Tier& tier, std::span<WriteOp* const> ops, Deadline deadline) {
  if (stack_.bypassed()) return;
  const std::vector<WriteOp*> fresh = WithoutRepeats(ops, &tier, deadline);
  for (WriteOp* op : ops) op->state = WriteState::kExists;
  for (WriteOp* op : fresh) op->state = WriteState::kWaiting;
  tier.Reserve(fresh);
}

bool Writer::Publish(Tier& tier, std::span<WriteOp* const> ops, Deadline deadline) {
  std::vector<WriteOp*> held;
  held.reserve(ops.size());
  std::ranges::copy_if(ops, std::back_inserter(held),
                       [](const WriteOp* op) { return bool(op->lease); });
  return held.empty() ||
         WithQueueRoom(tier, held, deadline, [&](const Stack::Publish& publish) { publish(held); });
}

/// The ops whose keys no tier has, but for `target`: one in memory, which finds its own repeats.
std::vector<WriteOp*> Writer::WithoutRepeats(std::span<WriteOp* const> ops, const Tier* target,
                                             Deadline deadline) {
  std::vector<WriteOp*> fresh(ops.begin(), ops.end());
  if (ops.empty() || (target != nullptr && stack_.levels().size() == 1)) return fresh;
  std::vector<Digest> digests(ops.size());
  std::ranges::transform(ops, digests.begin(), &WriteOp::digest);
  std::vector<uint8_t> found(ops.size());
  for (const auto& tier : stack_.tiers()) {
    if (tier.get() != target) tier->Find(digests, found, Probe::kUseAll);
  }
  if (!stack_.shared().empty()) FindShared(ops.front()->stamp, digests, found, deadline);
  fresh.clear();
  for (size_t i = 0; i < ops.size(); ++i) {
    if (found[i] == 0) fresh.push_back(ops[i]);
  }
  if (target != nullptr && fresh.size() < ops.size())
    stack_.LevelOf(*target).Find(digests, found, Probe::kUseAll);
  return fresh;
}

/// A repeat is dropped only on the store's own word, since another host may have evicted the block.
/// One that this host has never heard of is not asked about, so a new put waits for no server.
void Writer::FindShared(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
                        Deadline deadline) {
  const Deadline patience = Now() + (deadline - Now()) * 2 / 3;
  for (ObjectTier* tier : stack_.shared()) {
    std::vector<uint8_t> listed(digests.size());
    tier->Find(digests, listed, Probe::kUseAll);
    std::vector<uint8_t> settled(digests.size());
    for (size_t i = 0; i < digests.size(); ++i)
      settled[i] = found[i] != 0 || listed[i] == 0 ? 1 : 0;
    tier->Inquire(stamp, digests, settled, patience);
    for (size_t i = 0; i < digests.size(); ++i) found[i] |= listed[i] & settled[i];
  }
}

bool Writer::WritesBehind(const Tier& tier) const {
  return write_behind_ && !stack_.LevelOf(tier).through.empty();
}

std::vector<WriteOp*> Writer::ToMemory(Tier& tier, std::vector<WriteOp*> ops, Deadline deadline) {
  const bool queued = WithQueueRoom(tier, ops, deadline, [&](const Stack::Publish& publish) {
    ops = Stack::Write(tier, std::move(ops), deadline, publish);
  });
  if (!queued) {
    for (WriteOp* op : ops) op->state = WriteState::kBusy;
  }
  return ops;
}

std::vector<WriteOp*> Writer::ToPersistent(const Level& level, const std::vector<WriteOp*>& ops,
                                           Deadline deadline) {
  // These may continue chains that are still queued, whose blocks must reach the disk first.
  if (write_behind_ && !write_behind_->Drain(deadline)) return ops;
  const bool keep = strict_ && stack_.memory_depth() > 0;
  std::vector<WriteOp*> left = ops;
  if (level.local != nullptr) {
    left = Stack::Write(*level.local, ops, deadline, [&](auto written) {
      level.local->Commit(written);
      if (keep) KeepInFront(*level.local, written);
    });
  } else {
    const Removals::Watch watch(stack_.removals());
    level.shared->Publish(ops, deadline, [] {});
    if (keep) KeepInFront(watch, ops);
    std::erase_if(left, IsSettled);
  }
  mover_.Follow(level, ops);
  return left;
}

/// Copies blocks that went straight to disk into memory too, if it has room at once.
void Writer::KeepInFront(const Origin& from, std::span<WriteOp* const> stored) {
  std::vector<WriteOp> copies;
  for (WriteOp* op : stored) {
    if (op->state != WriteState::kStored) continue;
    WriteOp& copy =
        copies.emplace_back(CopyOf(op->lease, op->digest, op->parent, op->stamp, op->header_bytes));
    copy.block = op->block;
    copy.header = std::move(op->header);
    copy.from = op->from;
    copy.gpu = op->gpu;
  }
  Tier& front = *(stack_.front() ? stack_.front() : stack_.tiers().front());
  // Memory can still hold an earlier write of a key that the disk has evicted.
  std::vector<Digest> digests(copies.size());
  std::ranges::transform(copies, digests.begin(), &WriteOp::digest);
  std::vector<uint8_t> found(copies.size());
  (void)stack_.Remove(stack_.tiers().first(stack_.memory_depth()), digests, found, Now());
  Stack::Write(front, PointersTo(copies), Now(),
               [&](auto written) { stack_.CommitCopies(from, front, written, Now()); });
}

}  // namespace kvtier
