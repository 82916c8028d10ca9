#include "pool/write_behind.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/thread.h"

namespace kvtier {
namespace {

constexpr uint64_t kBatchBytes = 64 * kMiB;
constexpr size_t kBatchBlocks = 4096;

/// With all of them disabled, the operator has chosen to do without, and nothing counts as lost.
bool LeadsToPersistent(const Route& route) {
  return std::ranges::any_of(route,
                             [](const Level* to) { return to->persistent() && !to->disabled(); });
}

}  // namespace

WriteBehind::WriteBehind(Stack& stack, Mover& mover, uint64_t bound_bytes, Timeouts timeouts)
    : stack_(stack), mover_(mover), bound_bytes_(bound_bytes), deadlines_(timeouts) {
  Staff();
}

void WriteBehind::Staff() {
  size_t wanted = 1;
  for (const Tier* tier : stack_.persistent())
    wanted += tier->usable() ? tier->stalled_devices() : 0;
  while (writers_.size() < wanted)
    writers_.push_back(StartThread("kvtier-writer", [this] { Run(); }));
}

WriteBehind::~WriteBehind() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  arrived_.notify_all();
}

bool WriteBehind::Admit(const Level& level, uint64_t bytes, Deadline deadline) {
  // Behind a stalled drive the queue does not move, and waiting would only slow the engine.
  const auto disks = stack_.persistent();
  if (!std::ranges::all_of(disks, &Tier::skipped) && LeadsToPersistent(level.through) &&
      std::ranges::none_of(level.through,
                           [](const Level* to) { return to->persistent() && to->usable(); }))
    deadline = Now();
  std::unique_lock lock(mutex_);
  Staff();
  const auto has_room = [&] { return taken_bytes_ == 0 || taken_bytes_ + bytes <= bound_bytes_; };
  if (!left_.wait_until(lock, deadline, has_room)) return false;
  taken_bytes_ += bytes;
  return true;
}

void WriteBehind::Refund(uint64_t bytes) {
  if (bytes == 0) return;
  const std::scoped_lock lock(mutex_);
  taken_bytes_ -= bytes;
  left_.notify_all();
}

void WriteBehind::Credit::Spend(Tier& tier, std::span<WriteOp* const> ops) {
  const std::scoped_lock lock(queue_.mutex_);
  for (WriteOp* op : ops) {
    // A repeat is queued too, since the disk may have lost or evicted the first.
    if (op->state != WriteState::kStored && op->state != WriteState::kExists) continue;
    queue_.queue_.push_back(
        {&tier, op->lease, op->digest, op->parent, op->stamp, queue_.entered_++});
    queue_.queued_bytes_ += op->lease.size;
    queue_.taken_bytes_ += queue_.CostOf(op->lease.size) - queue_.CostOf(op->block.size);
    bytes_ -= queue_.CostOf(op->block.size);
    op->lease = {};
  }
  queue_.arrived_.notify_one();
}

bool WriteBehind::Drain(Deadline deadline) {
  std::unique_lock lock(mutex_);
  Staff();
  const uint64_t last = entered_;
  return left_.wait_until(lock, deadline, [&] {
    return (queue_.empty() || queue_.front().number >= last) &&
           (under_way_.empty() || *under_way_.begin() >= last);
  });
}

uint64_t WriteBehind::queued_bytes() {
  const std::scoped_lock lock(mutex_);
  return queued_bytes_;
}

uint64_t WriteBehind::Lost(std::optional<uint64_t> scope_id) {
  const std::scoped_lock lock(mutex_);
  uint64_t total = 0;
  for (const auto& [id, count] : lost_) total += scope_id.value_or(id) == id ? count : 0;
  return total;
}

void WriteBehind::Run() {
  for (auto batch = TakeBatch(); !batch.empty(); batch = TakeBatch()) {
    if (!stopping_) Survive("writing behind", [&] { Copy(batch); });
    Finish(batch);
  }
}

std::vector<WriteBehind::Item> WriteBehind::TakeBatch() {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
  std::vector<Item> batch;
  batch.reserve(std::min(queue_.size(), kBatchBlocks));
  const uint64_t max_bytes = std::min(kBatchBytes, bound_bytes_ / 4 + 1);
  for (uint64_t bytes = 0; !queue_.empty() && bytes < max_bytes && batch.size() < kBatchBlocks;) {
    if (!batch.empty() && queue_.front().tier != batch.front().tier) break;
    bytes += queue_.front().lease.size;
    batch.push_back(std::move(queue_.front()));
    queue_.pop_front();
  }
  if (!batch.empty()) under_way_.insert(batch.front().number);
  return batch;
}

void WriteBehind::Copy(std::span<Item> batch) {
  Tier& memory = *batch.front().tier;
  std::vector<WriteOp> ops;
  ops.reserve(batch.size());
  std::vector<std::vector<Piece>> pieces(batch.size());
  uint64_t bytes = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Item& item = batch[i];
    const auto header = memory.HeaderOf(item.lease);
    WriteOp& op = ops.emplace_back(CopyOf(item.lease, item.digest, item.parent, item.stamp,
                                          static_cast<uint32_t>(header.size())));
    op.header.assign(header.begin(), header.end());
    memory.Map(item.lease, pieces[i]);
    op.from = pieces[i];
    op.gpu = memory.gpu();
    bytes += item.lease.size;
  }

  std::vector<WriteOp*> left = PointersTo(ops);
  memory.CancelStaleCopies(left);
  std::erase_if(left, [](const WriteOp* op) { return op->state == WriteState::kCancelled; });
  left = Forward(memory, stack_.LevelOf(memory), std::move(left), bytes);
  for (Item& item : batch) item.settled = true;
  for (const WriteOp* op : left) {
    // The tail of a chain that fills the tier was evicted, in effect, and not lost.
    batch[static_cast<size_t>(op - ops.data())].settled = op->state == WriteState::kTail;
  }
}

std::vector<WriteOp*> WriteBehind::Forward(Tier& memory, const Level& level,
                                           std::vector<WriteOp*> ops, uint64_t bytes) {
  const auto delayed = [](const WriteOp* op) {
    return op->state == WriteState::kWaiting || op->state == WriteState::kBusy ||
           op->state == WriteState::kTimeout;
  };
  std::vector<WriteOp*> lost;
  const auto offer = [&](const Level& to, const std::vector<WriteOp*>& offered) {
    std::vector<WriteOp*> left = offered;
    // A drive that is only slow loses nothing: the queue fills, and holds new puts back.
    do {
      left = stack_.CopyTo(memory, to, left,
                           to.persistent() ? deadlines_.Flush(bytes) : deadlines_.Call());
    } while (to.persistent() && !stopping_ && std::ranges::any_of(left, delayed));
    if (to.persistent()) {
      mover_.Follow(to, offered);
      return left;
    }
    std::vector<WriteOp*> taken = offered;
    std::erase_if(taken, [](const WriteOp* op) {
      return !IsSettled(op) || op->state == WriteState::kCancelled;
    });
    std::ranges::copy(Forward(memory, to, std::move(taken), bytes), std::back_inserter(lost));
    return left;
  };
  const bool expected = LeadsToPersistent(level.through);
  const std::vector<WriteOp*> left = stack_.Place(level.through, std::move(ops), offer);
  if (expected && LeadsToPersistent(level.through))
    std::ranges::copy(left, std::back_inserter(lost));
  return lost;
}

void WriteBehind::Finish(std::span<Item> batch) {
  uint64_t bytes = 0;
  uint64_t cost = 0;
  for (const Item& item : batch) {
    bytes += item.lease.size;
    cost += CostOf(item.lease.size);
  }
  batch.front().tier->Release(PointersTo(batch, &Item::lease));
  const auto lost = std::ranges::count(batch, false, &Item::settled);
  if (lost > 0) Warn("{} blocks are only in memory: the tiers below are full or failing", lost);
  const std::scoped_lock lock(mutex_);
  for (const Item& item : batch) {
    if (!item.settled) ++lost_[item.stamp.id];
  }
  taken_bytes_ -= cost;
  queued_bytes_ -= bytes;
  under_way_.erase(batch.front().number);
  left_.notify_all();
}

}  // namespace kvtier
