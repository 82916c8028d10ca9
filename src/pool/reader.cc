#include "pool/reader.h"

#include <algorithm>
#include <utility>

#include "pool/reader_pass.h"

namespace kvtier {

void Reader::Pass::Run(std::vector<Wanted*> pending) {
  std::vector<Digest> hits;
  const auto visit = [&](const Level& level) {
    if (pending.empty() || level.index >= reading_.end_tier) return;
    if (level.local == nullptr && reading_.own_tiers_only) return;
    level.local != nullptr ? ReadLocal(level, pending) : ReadShared(level, pending);
    const bool last = &level == &stack_.levels().back();
    std::erase_if(pending, [&](const Wanted* wanted) {
      if (wanted == nullptr) return true;
      if (wanted->status == Status::kOk && !last) hits.push_back(wanted->digest);
      return wanted->status == Status::kOk || wanted->status == Status::kSizeMismatch;
    });
  };
  bool asks_peers = stack_.remote() != nullptr;
  for (const Level& level : stack_.levels().subspan(reading_.first_tier)) {
    if (level.shared != nullptr && std::exchange(asks_peers, false)) visit(stack_.peers());
    // A block that is hot in memory must not grow cold on disk, or a restart would lose it.
    if (!hits.empty()) {
      std::vector<uint8_t> found(hits.size());
      level.Find(hits, found, Probe::kUseAll);
    }
    visit(level);
  }
  if (asks_peers) visit(stack_.peers());
}

bool Reader::Pass::Prepare(const Level& level, Wanted& wanted, ReadOp& op) const {
  const uint64_t size = op.lease.size;
  if (wanted.write_id != 0 && wanted.write_id != op.lease.write_id) return false;
  if (mode_ == ReadMode::kWarm && !level.persistent()) {
    wanted.status = Status::kOk;
    return false;
  }
  if (!Fits(mode_, EndOf(wanted.into), size)) {
    wanted.status = Status::kSizeMismatch;
    return false;
  }
  op.block = {&scope_, wanted.key, size, op.lease.write_id};
  op.ranged = mode_ == ReadMode::kRanges && BytesIn(wanted.into, {0, size}) < size;
  if (wanted.lent == nullptr) op.into = wanted.into;
  op.gpu = reading_.gpu;
  op.shared = reading_.shared;
  return true;
}

bool Reader::Pass::Rises(const Level& level, Digest digest) const {
  return mode_ == ReadMode::kWarm || reader_.hit_counts_.Reaches(digest, level.promote_after);
}

void Reader::Pass::FinishPromotion(const Level& level, const Origin& origin,
                                   std::span<ReadOp* const> reads,
                                   std::span<WriteOp* const> copies) {
  Tier& front = *stack_.front();
  std::vector<WriteOp*> filled;
  for (size_t i = 0; i < copies.size(); ++i) {
    if (copies[i]->state != WriteState::kReserved || reads[i]->status != Status::kOk) continue;
    copies[i]->header = std::move(reads[i]->header);
    copies[i]->parent = ParentOf(copies[i]->header);
    filled.push_back(copies[i]);
  }
  front.Write(filled, deadline_);
  stack_.CommitCopies(origin, front, copies, deadline_);
  reader_.promotions_.Add(std::ranges::count(copies, WriteState::kStored, &WriteOp::state));
  Stack::Vacate(level, filled);

  // A front tier that moves its blocks down has room only once they have gone.
  const bool spills = !level.up.empty() && !level.up.front()->down.empty();
  std::vector<Departure> risen;
  std::vector<Departure> delayed;
  for (size_t i = 0; i < copies.size() && (spills || !level.refill.empty()); ++i) {
    const WriteOp& copy = *copies[i];
    const Departure block{copy.digest, copy.stamp, copy.block.size};
    if (copy.state == WriteState::kStored) risen.push_back(block);
    if (spills && (copy.state == WriteState::kBusy || copy.state == WriteState::kWaiting))
      delayed.push_back(block);
  }
  reader_.mover_.Send(level.refill, risen);
  reader_.mover_.Send(level.up, delayed);
}

void Reader::Pass::CopyFromCaller(const Level& level, const Origin& origin, Tier& to,
                                  std::span<const std::pair<const ReadOp*, Digest>> reads) {
  std::vector<WriteOp> copies;
  for (const auto& [op, digest] : reads) {
    if (op->status != Status::kOk) continue;
    // A block that went into the front tier took its header along, and moves up at its next hit.
    const auto header =
        level.persistent() ? std::span(op->header) : level.local->HeaderOf(op->lease);
    if (header.empty()) continue;
    WriteOp& copy = copies.emplace_back(CopyFor(*op, digest));
    copy.parent = ParentOf(header);
    copy.header.assign(header.begin(), header.end());
    copy.from = op->into;
    copy.gpu = op->gpu;
  }
  if (copies.empty()) return;
  const std::vector<WriteOp*> writes = PointersTo(copies);
  const Leases leases(to, PointersTo(copies, &WriteOp::lease));
  to.Reserve(writes);
  to.Write(writes, deadline_);
  stack_.CommitCopies(origin, to, writes, deadline_);
  reader_.promotions_.Add(std::ranges::count(copies, WriteState::kStored, &WriteOp::state));
  Stack::Vacate(level, writes);
}

void Reader::Pass::HandOver(Wanted& wanted, Tier& tier, Lease& lease, bool promoted) {
  wanted.status = Status::kOk;
  wanted.write_id = lease.write_id;
  *wanted.lent = {&tier, std::exchange(lease, {}), promoted};
}

void Reader::Pass::Report(const ReadOp& op, Wanted& wanted) {
  if (op.status == Status::kMiss) return;
  wanted.status = op.status;
  if (op.status == Status::kOk) wanted.write_id = op.block.write_id;
}

Reader::Reader(Stack& stack, Mover& mover)
    : stack_(stack),
      mover_(mover),
      promotes_(stack.front() && (stack.peers().promote_after == 1 ||
                                  std::ranges::any_of(stack.levels(),
                                                      [](const Level& level) {
                                                        return level.persistent() &&
                                                               level.promote_after == 1;
                                                      }))),
      hit_counts_(std::ranges::any_of(
          stack.levels(), [](const Level& level) { return level.promote_after > 1; })) {}

void Reader::Read(const Scope& scope, std::span<Wanted> blocks, Reading reading) {
  if (stack_.bypassed()) return;
  Pass first(*this, scope, reading, true);
  first.Run(PointersTo(blocks));
  shared_reads_.Add(first.followers().size());
  std::vector<Wanted*> again;
  for (auto& [wanted, block, flight] : first.followers()) {
    if (flight && !flights_.Await(*flight, reading.deadline)) {
      wanted->status = Status::kTimeout;
      continue;
    }
    if (flight && reading.mode != ReadMode::kWarm && wanted->lent == nullptr &&
        Flights::Serve(*flight, block, wanted->into, reading.gpu)) {
      wanted->status = Status::kOk;
      wanted->write_id = block.write_id;
    } else {
      again.push_back(wanted);
    }
    flight = nullptr;
  }
  reading.first_tier = 0;
  if (!again.empty()) Pass(*this, scope, reading, false).Run(std::move(again));
}

}  // namespace kvtier
