// The part of Session that lends memory: views and reservations.

#include <algorithm>
#include <numeric>
#include <utility>

#include "pool/session.h"

namespace kvtier {

std::vector<Loan> Session::PinUncounted(Keys keys) {
  const auto scope = CurrentScope();
  std::vector<Loan> loans(keys.size());
  for (size_t first = 0; first < keys.size(); first += kWindowBlocks) {
    const size_t count = std::min(kWindowBlocks, keys.size() - first);
    PinWindow(*scope, keys.subspan(first, count), std::span(loans).subspan(first, count));
  }
  pool_->observers().View(*scope, keys, loans);
  return loans;
}

std::vector<Loan> Session::PinInPlace(Keys keys) {
  std::vector<Loan> loans = PinUncounted(keys);
  Statuses statuses;
  uint64_t bytes = 0;
  for (const Loan& loan : loans) {
    // The rest are counted when they are read.
    if (!loan.hold || loan.hold->zero_copy()) statuses.push_back(loan.status);
    if (loan.hold && loan.hold->zero_copy()) bytes += loan.size;
  }
  tally_.CountReads(statuses, bytes);
  pool_->writer().CountRejected(&Rejections::hold_limit,
                                std::ranges::count(statuses, Status::kRejected));
  return loans;
}

void Session::PinWindow(const Scope& scope, Keys keys, std::span<Loan> loans) {
  const std::vector<Wanted> all = WantAll(scope, keys);
  const std::vector<uint64_t> sizes = SizesOf(scope, all, deadlines().Call());
  const Deadline deadline = deadlines().Call(std::reduce(sizes.begin(), sizes.end()));
  std::vector<Wanted> blocks;
  std::vector<Loan*> open;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (sizes[i] == 0) continue;
    loans[i] = {Status::kRejected, Hold::Take(hold_budget_, sizes[i]), sizes[i]};
    if (!loans[i].hold) continue;
    blocks.push_back(all[i]);
    open.push_back(&loans[i]);
  }
  LendInPlace(scope, blocks, open, deadline);
  if (!blocks.empty() && pool_->reader().promotes()) {
    pool_->reader().Read(scope, blocks, {ReadMode::kWarm, deadline});
    LendInPlace(scope, blocks, open, deadline);
  }
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].status == Status::kCorrupt) open[i]->status = Status::kCorrupt;
  }
}

/// Lends the blocks that the front tier has in one verified run, and takes them off both lists.
void Session::LendInPlace(const Scope& scope, std::vector<Wanted>& blocks,
                          std::vector<Loan*>& loans, Deadline deadline) {
  const std::shared_ptr<Tier>& front = pool_->stack().front();
  if (!front) return;
  std::vector<Digest> digests(blocks.size());
  std::ranges::transform(blocks, digests.begin(), &Wanted::digest);
  std::vector<ReadOp> ops(blocks.size());
  const Leases leases(*front, PointersTo(ops, &ReadOp::lease));
  front->Pin(digests, leases.all());
  std::vector<ReadOp*> checks;
  for (size_t i = 0; i < ops.size(); ++i) {
    ops[i].block = {&scope, blocks[i].key, ops[i].lease.size, ops[i].lease.write_id};
    if (ops[i].lease) checks.push_back(&ops[i]);
  }
  front->Read(checks, deadline);
  size_t kept = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (ops[i].status == Status::kOk && loans[i]->hold->Adopt(front, ops[i].lease)) {
      loans[i]->status = Status::kOk;
      continue;
    }
    if (ops[i].status == Status::kCorrupt) blocks[i].status = Status::kCorrupt;
    blocks[kept] = blocks[i];
    loans[kept++] = loans[i];
  }
  blocks.resize(kept);
  loans.resize(kept);
}

std::vector<Loan> Session::ReserveInPlace(Keys keys, std::span<const uint64_t> sizes,
                                          const Lineage& lineage) {
  const auto scope = CurrentScope();
  const std::shared_ptr<Tier> front =
      pool_->writer().lends_room() ? pool_->stack().front() : nullptr;
  std::vector<Loan> loans(keys.size());
  for (size_t first = 0; first < keys.size(); first += kWindowBlocks) {
    const size_t count = std::min(kWindowBlocks, keys.size() - first);
    std::vector<WriteOp> ops =
        NewWrites(*scope, keys.subspan(first, count), sizes.subspan(first, count),
                  LineageAt(keys, lineage, first));
    std::vector<WriteOp*> granted;
    for (size_t i = first; i < first + count; ++i) {
      WriteOp& op = ops[i - first];
      loans[i] = {Status::kRejected, Hold::Take(hold_budget_, sizes[i])};
      if (!loans[i].hold) continue;
      loans[i].status = Status::kOk;
      Hold::Intent& intent = loans[i].hold->intent = IntentAt(keys, lineage, i, id_);
      intent.stamp = op.stamp;
      intent.write_id = op.block.write_id;
      op.contiguous = true;
      granted.push_back(&op);
    }
    if (!front || pool_->stack().bypassed()) continue;
    const Leases leases(*front, PointersTo(ops, &WriteOp::lease));
    front->Reserve(granted);
    for (WriteOp* op : granted) {
      Hold& hold = *loans[first + static_cast<size_t>(op - ops.data())].hold;
      if (op->state == WriteState::kReserved) hold.Adopt(front, op->lease);
    }
  }
  return loans;
}

Statuses Session::Commit(std::span<const std::unique_ptr<Hold>> holds, Deadline deadline) {
  const Histogram::Timer timer(&pool_->times().put);
  const auto scope = CurrentScope();
  Writer& writer = pool_->writer();
  const uint64_t lost_syncs = pool_->stack().LostSyncs();
  std::vector<Hold*> filled;
  for (const auto& hold : holds) {
    if (hold) filled.push_back(hold.get());
  }
  const auto size_of = [&](size_t i) { return EndOf(filled[i]->pieces()); };
  Statuses results(filled.size());
  uint64_t bytes = 0;
  ForEachWindow(filled.size(), writer.window_bytes(), size_of, [&](size_t first, size_t count) {
    std::vector<WriteOp> ops(count);
    std::optional<Leases> leases;
    if (const auto& front = pool_->stack().front()) {
      leases.emplace(*front, PointersTo(ops, &WriteOp::lease));
    }
    for (size_t i = 0; i < count; ++i) {
      Hold& hold = *filled[first + i];
      const Hold::Intent& intent = hold.intent;
      const bool ours = intent.lender == id_;
      Writer::Describe(ops[i],
                       {scope.get(), intent.key, size_of(first + i),
                        ours ? intent.write_id : writer.NewWriteIds(1)},
                       scope->DigestOf(intent.key),
                       intent.parent ? scope->DigestOf(*intent.parent) : Digest());
      // Room from before a clear belongs to the old generation, so the block is copied out of it.
      // So is one whose tier has been disabled since.
      if (ours && hold.zero_copy() && intent.stamp == scope->stamp() &&
          !pool_->stack().front()->disabled()) {
        ops[i].lease = hold.TakeLease();
        ops[i].state = WriteState::kReserved;
      } else {
        ops[i].from = hold.pieces();
      }
    }
    writer.Put(ops, std::span(results).subspan(first, count), deadline);
    bytes += BytesOfOk(std::span(results).subspan(first, count),
                       [&](size_t i) { return ops[i].block.size; });
    pool_->observers().Put(*scope, ops, std::span(results).subspan(first, count));
    if (Remote* remote = pool_->stack().remote(); remote != nullptr)
      remote->Replicate(PointersTo(ops));
  });
  FinishPut(results, lost_syncs, deadline);

  Statuses statuses(holds.size(), Status::kRejected);
  for (size_t i = 0, next = 0; i < holds.size(); ++i) {
    if (holds[i] != nullptr) statuses[i] = results[next++];
  }
  tally_.CountWrites(statuses, bytes);
  writer.CountRejected(&Rejections::hold_limit, holds.size() - filled.size());
  return statuses;
}

}  // namespace kvtier
