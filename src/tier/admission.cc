#include "tier/admission.h"

#include "tier/disk_format.h"

namespace kvtier {
namespace {

/// Writers that give up leave their blocks here.
constexpr size_t kMaxPaidBlocks = 16384;

/// A replay keeps the books of its disks in memory, and counts only payloads.
uint64_t BytesWritten(const WriteOp& op, const Limits& limits) {
  if (!limits.on_disk) return op.block.size;
  return RoundUp(op.block.size, kPageBytes) + FrameBytes(1, op.header_bytes);
}

}  // namespace

std::vector<WriteOp*> Admission::Admit(std::span<WriteOp* const> ops) {
  std::vector<WriteOp*> admitted;
  std::vector<WriteBudget::Run::Block> blocks;
  const auto lock = inventory_.Lock();
  const auto is_free = [&](const WriteOp* op) {
    return inventory_.table().Find(op->digest) != kNoSlot || paid_.contains(op->digest);
  };
  while (!ops.empty()) {
    blocks.clear();
    for (const WriteOp* op : ops) {
      if (is_free(op) || (!blocks.empty() && op->parent.low != blocks.back().id)) break;
      blocks.push_back({op->digest.low, BytesWritten(*op, inventory_.limits())});
    }
    const auto run = ops.first(std::max<size_t>(blocks.size(), 1));
    ops = ops.subspan(run.size());
    const size_t count = blocks.empty()
                             ? 1
                             : budget_.Admit({blocks, run.front()->parent.low,
                                              inventory_.chains().Awaits(run.back()->digest)});
    std::ranges::copy(run.first(count), std::back_inserter(admitted));
    for (WriteOp* op : run.subspan(count)) {
      op->state = WriteState::kTail;
      ++refused_;
      refused_bytes_ += op->block.size;
    }
  }
  return admitted;
}

void Admission::Settle(std::span<WriteOp* const> admitted) {
  const auto lock = inventory_.Lock();
  if (paid_.size() > kMaxPaidBlocks) paid_.clear();
  for (const WriteOp* op : admitted) {
    if (op->state == WriteState::kWaiting || op->state == WriteState::kBusy) {
      paid_.insert(op->digest);
    } else if (!paid_.empty()) {
      paid_.erase(op->digest);
    }
  }
}

void Admission::NoteUses(std::span<const Digest> digests) {
  const auto lock = inventory_.Lock();
  for (const Digest& digest : digests) budget_.NoteUse(digest.low);
}

void Admission::FillStats(TierStats& stats) const {
  stats.over_budget = refused_;
  stats.over_budget_bytes = refused_bytes_;
  stats.index_bytes += budget_.MemoryBytes();
}

}  // namespace kvtier
