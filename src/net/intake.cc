#include "net/intake.h"

#include "base/error.h"
#include "kvtier/store.h"
#include "net/landing.h"
#include "pool/session.h"

namespace kvtier::net {

Result<> Intake::Open(Connection& connection, const Offer& offer, uint64_t held_bytes) {
  const size_t count = offer.blocks.size();
  uint64_t bytes = 0;
  for (const Offered& block : offer.blocks) {
    if (block.size == 0 || block.size > kMaxBlockBytes || block.write_id == 0 ||
        block.key.size() > kMaxKeyBytes) {
      return FailProtocol();
    }
    bytes += block.size;
    keys_.emplace_back(block.key);
  }
  if (count == 0 || count > kMaxBatchBlocks || (count > 1 && bytes > kMaxBatchBytes))
    return FailProtocol();
  Result<Scope> named = service_.ScopeOf(offer.scope);
  KVTIER_TRY(named);
  const Scope& scope = scope_.emplace(*std::move(named));
  deadline_ = DeadlineOf(offer.budget_ns);
  copies_ = offer.copies;
  ops_.resize(count);
  ways_.resize(count, Way::kRefused);
  fates_.resize(count, Fate::kNoRoom);
  pieces_.resize(count);
  for (size_t i = 0; i < count; ++i) {
    const Offered& block = offer.blocks[i];
    Writer::Describe(ops_[i], {&scope, keys_[i], block.size, block.write_id},
                     scope.DigestOf(keys_[i]), block.parent);
    ops_[i].sealed = true;
  }

  Pool& pool = service_.pool;
  const uint64_t generation = pool.log().Generation(scope.stamp().id);
  if (scope.stamp().generation > generation) pool.LearnOfClear(scope.stamp(), deadline_);
  if (scope.stamp().generation < generation) {
    std::ranges::fill(fates_, Fate::kFailed);
  } else if (!service_.hooks.takes_blocks || service_.hooks.takes_blocks()) {
    MakeRoom(bytes, held_bytes);
  }
  Rooms rooms;
  for (const Way way : ways_) rooms.wanted.push_back(way == Way::kInPlace || way == Way::kStaged);
  return connection.Send(rooms, deadline_);
}

void Intake::MakeRoom(uint64_t bytes, uint64_t held_bytes) {
  Stack& stack = service_.pool.stack();
  Writer& writer = service_.pool.writer();
  if (writer.lends_room() && stack.front() && stack.gpu_tier() == nullptr)
    share_ = ShareFor(service_.rooms, held_bytes, bytes);
  std::vector<uint8_t> found(ops_.size());
  if (share_) {
    reserved_bytes_ = bytes;
    front_ = stack.front().get();
    leases_.emplace(*front_, PointersTo(ops_, &WriteOp::lease));
    writer.Offer(*front_, PointersTo(ops_), deadline_);
  } else {
    std::vector<Digest> digests(ops_.size());
    std::ranges::transform(ops_, digests.begin(), &WriteOp::digest);
    for (const auto& tier : stack.tiers()) tier->Find(digests, found, Probe::kUseAll);
  }
  for (size_t i = 0; i < ops_.size(); ++i) {
    if (found[i] != 0 || ops_[i].state == WriteState::kExists) {
      ways_[i] = Way::kRepeat;
      fates_[i] = Fate::kExists;
    } else if (ops_[i].state == WriteState::kReserved) {
      ways_[i] = Way::kInPlace;
      front_->Map(ops_[i].lease, pieces_[i]);
    } else if (ops_[i].block.size <= service_.largest_block) {
      ways_[i] = Way::kStaged;
    }
  }
}

Result<> Intake::Finish(Connection& connection) {
  const uint64_t lost_syncs = service_.pool.stack().LostSyncs();
  KVTIER_TRY(Receive(connection));
  // Its sender may have given up, and removed the key since.
  if (Now() >= deadline_ || connection.socket().HungUp())
    return Fail(ErrorCode::kTimeout, "it gave up");
  Commit();
  Conclude(lost_syncs);
  return connection.Send(Stored{fates_}, deadline_);
}

/// Leaves as kStored the blocks that arrived intact, with their headers.
Result<> Intake::Receive(Connection& connection) {
  uint64_t staged_bytes = 0;
  for (size_t i = 0; i < ops_.size(); ++i) {
    if (ways_[i] == Way::kStaged) staged_bytes += RoundUp(ops_[i].block.size, kPageBytes);
  }
  std::byte* free = nullptr;
  if (staged_bytes > 0) {
    free = buffer_.emplace(service_.staging, staged_bytes, deadline_).bytes().data();
    if (free == nullptr) return Fail(ErrorCode::kTimeout, "no staging memory was free");
  }
  std::vector<size_t> sent;
  std::vector<Landing> chunks;
  for (size_t i = 0; i < ops_.size(); ++i) {
    const uint64_t size = ops_[i].block.size;
    if (ways_[i] == Way::kStaged) {
      pieces_[i] = {{free, size, 0}};
      free += RoundUp(size, kPageBytes);
    }
    if (pieces_[i].empty()) continue;
    sent.push_back(i);
    for (uint64_t chunk = 0; chunk < ChunkCount(size); ++chunk)
      chunks.push_back({.into = pieces_[i], .range = ChunkRange(chunk, size)});
  }
  KVTIER_TRY(Land(connection, chunks, deadline_));
  Seals seals;
  KVTIER_TRY(connection.Expect(seals, deadline_));
  if (seals.seals.size() != sent.size()) return FailProtocol();
  auto landed = chunks.begin();
  for (size_t j = 0; j < sent.size(); ++j) {
    WriteOp& op = ops_[sent[j]];
    op.header.resize(op.header_bytes);
    StartHeader(op.header, op.block, op.parent);
    for (uint64_t chunk = 0; chunk < ChunkCount(op.block.size); ++chunk)
      SetChunkCrc(op.header, chunk, landed++->crc);
    SealWithCrc(op.header);
    fates_[sent[j]] = SealOf(op.header) == seals.seals[j] ? Fate::kStored : Fate::kFailed;
  }
  return {};
}

void Intake::Commit() {
  Writer& writer = service_.pool.writer();
  std::vector<WriteOp*> held;
  std::vector<WriteOp> staged;
  std::vector<size_t> staged_from;
  for (size_t i = 0; i < ops_.size(); ++i) {
    if (fates_[i] != Fate::kStored && fates_[i] != Fate::kExists) continue;
    if (ways_[i] == Way::kStaged) {
      WriteOp& op = staged.emplace_back(ops_[i]);
      op.state = WriteState::kWaiting;
      op.from = pieces_[i];
      staged_from.push_back(i);
    } else if (ops_[i].lease) {
      held.push_back(&ops_[i]);
    }
  }
  if (!held.empty()) {
    front_->Write(held, deadline_);
    const bool published = writer.Publish(*front_, held, deadline_);
    for (const WriteOp* op : held) {
      fates_[op - ops_.data()] = !published                         ? Fate::kNoRoom
                                 : op->state == WriteState::kStored ? Fate::kStored
                                                                    : Fate::kExists;
    }
  }
  leases_.reset();
  share_ = {};
  if (staged.empty()) return;
  Statuses statuses(staged.size());
  writer.Put(staged, statuses, deadline_);
  for (size_t j = 0; j < staged.size(); ++j) {
    Fate& fate = fates_[staged_from[j]];
    if (statuses[j] != Status::kOk) {
      fate = statuses[j] == Status::kRejected ? Fate::kNoRoom : Fate::kFailed;
    } else if (staged[j].state != WriteState::kStored) {
      fate = Fate::kExists;
    }
  }
  buffer_.reset();
}

void Intake::Conclude(uint64_t lost_syncs) {
  const auto is_kept = [](Fate fate) { return fate == Fate::kStored || fate == Fate::kExists; };
  Pool& pool = service_.pool;
  if (pool.writer().strict() && std::ranges::any_of(fates_, is_kept)) {
    std::array status = {Status::kOk};
    const std::shared_ptr<Pool> unowned(std::shared_ptr<void>(), &pool);
    Session(unowned, scope_->tenant(), scope_->name_space())
        .FinishPut(status, lost_syncs, deadline_);
    if (status[0] != Status::kOk) {
      std::ranges::replace_if(fates_, is_kept,
                              status[0] == Status::kTimeout ? Fate::kTimeout : Fate::kFailed);
    }
  }
  std::vector<Departure> stored;
  uint64_t bytes = 0;
  for (size_t i = 0; i < ops_.size(); ++i) {
    if (fates_[i] != Fate::kStored) continue;
    stored.push_back({ops_[i].digest, ops_[i].stamp, ops_[i].block.size});
    bytes += ops_[i].block.size;
  }
  service_.received.Add(stored.size());
  service_.received_bytes.Add(bytes);
  if (!stored.empty() && service_.hooks.received) service_.hooks.received(stored, copies_);
}

void Intake::StandAside() {
  for (WriteOp& op : ops_) {
    if (op.lease && !op.lease.lent) front_->Lend(op.lease);
  }
}

}  // namespace kvtier::net
