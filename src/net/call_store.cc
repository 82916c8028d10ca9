#include <deque>
#include <mutex>

#include "base/error.h"
#include "net/calls.h"
#include "net/landing.h"

namespace kvtier::net {
namespace {

WriteState StateOf(Fate fate) {
  switch (fate) {
    case Fate::kStored:
      return WriteState::kStored;
    case Fate::kExists:
      return WriteState::kExists;
    case Fate::kNoRoom:
      return WriteState::kNoRoom;
    case Fate::kTimeout:
      return WriteState::kTimeout;
    case Fate::kFailed:
      break;
  }
  return WriteState::kFailed;
}

/// A stream offers its next batch before it sends this one, so it never waits for an answer.
class StoreCall {
 public:
  StoreCall(Fleet& fleet, const Peer& peer, uint32_t copies, Deadline deadline)
      : copies_(copies),
        deadline_(deadline),
        crew_(fleet, peer, deadline, [this](Connection& connection) { return Work(connection); }) {}

  Result<> Run(std::span<WriteOp* const> ops) {
    Batch all;
    all.reserve(ops.size());
    for (WriteOp* op : ops) {
      const std::optional<Item> item = ItemFor(*op);
      op->state = item ? WriteState::kWaiting : WriteState::kFailed;
      if (item) all.push_back(*item);
    }
    if (all.empty()) return {};
    PutBack(all);
    Result<> outcome = crew_.Run();
    const bool late = !outcome && outcome.error().code == ErrorCode::kTimeout;
    for (WriteOp* op : ops) {
      if (op->state == WriteState::kWaiting)
        op->state = late ? WriteState::kTimeout : WriteState::kFailed;
    }
    return outcome;
  }

 private:
  struct Item {
    WriteOp* op;
    ScopeName scope;
    Offered offered;
  };
  using Batch = std::vector<Item>;

  std::optional<Item> ItemFor(WriteOp& op) {
    Item item{.op = &op};
    if (op.sealed) {
      std::optional<RecordIdentity> names = IdentityIn(op.header);
      if (!names) return std::nullopt;
      if (scopes_.empty() || ScopeName::Of(scopes_.back()) != ScopeName::Of(names->scope))
        scopes_.push_back(std::move(names->scope));
      item.scope = ScopeName::Of(scopes_.back());
      item.offered = {names->key, names->size, names->write_id, ParentOf(op.header)};
    } else {
      item.scope = ScopeName::Of(*op.block.scope);
      item.offered = {op.block.key, op.block.size, op.block.write_id, op.parent};
    }
    const uint64_t size = item.offered.size;
    return size > 0 && BytesIn(op.from, {0, size}) == size ? std::optional(item) : std::nullopt;
  }

  void PutBack(const Batch& items) {
    std::unique_lock lock(mutex_);
    for (const Item& item : items) backlog_bytes_ += item.offered.size;
    backlog_.insert(backlog_.begin(), items.begin(), items.end());
    const uint64_t bytes = backlog_bytes_;
    const size_t count = backlog_.size();
    lock.unlock();
    crew_.Recruit(bytes, count);
  }

  /// A stream that is busy leaves the last blocks to those that are not.
  Batch Take(bool busy) {
    Batch batch;
    const std::scoped_lock lock(mutex_);
    if (crew_.failed() || (busy && backlog_.size() < 4)) return batch;
    const uint64_t share = crew_.ShareOf(backlog_bytes_);
    uint64_t bytes = 0;
    uint64_t request_bytes = 0;
    for (; !backlog_.empty() && batch.size() < kMaxBatchBlocks; backlog_.pop_front()) {
      const Item& item = backlog_.front();
      bytes += item.offered.size;
      request_bytes += sizeof(Offered) + item.offered.key.size();
      if (!batch.empty() &&
          (bytes > share || request_bytes > kMaxRequestBytes || item.scope != batch.front().scope))
        break;
      backlog_bytes_ -= item.offered.size;
      batch.push_back(item);
    }
    return batch;
  }

  Batch OfferNext(Connection& connection, bool busy) {
    Batch batch = Take(busy);
    if (batch.empty()) return batch;
    Offer offer{batch.front().scope, BudgetOf(deadline_), copies_};
    offer.blocks.reserve(batch.size());
    for (const Item& item : batch) offer.blocks.push_back(item.offered);
    connection.Queue(offer);
    return batch;
  }

  Result<> Work(Connection& connection) {
    const uint64_t heard = connection.frames_read();
    Batch offered;
    Result<> outcome = Pump(connection, offered);
    if (!outcome && connection.frames_read() == heard) PutBack(offered);
    return outcome;
  }

  /// Answers come in the order of the requests: a batch's Rooms, then the Stored of the one before.
  Result<> Pump(Connection& connection, Batch& offered) {
    while (!(offered = OfferNext(connection, false)).empty()) {
      KVTIER_TRY(connection.Flush(deadline_));
      Rooms rooms;
      KVTIER_TRY(connection.Expect(rooms, deadline_));
      Batch sent;
      while (!offered.empty()) {
        if (rooms.wanted.size() != offered.size()) return FailProtocol();
        Batch next = OfferNext(connection, true);
        KVTIER_TRY(Send(connection, offered, rooms));
        if (!sent.empty()) KVTIER_TRY(Settle(connection, sent));
        if (!next.empty()) KVTIER_TRY(connection.Expect(rooms, deadline_));
        sent = std::exchange(offered, std::move(next));
      }
      KVTIER_TRY(Settle(connection, sent));
    }
    return {};
  }

  /// A new block's checksums are made a stride at a time, which leaves it in the cache for sending.
  Result<> Send(Connection& connection, const Batch& batch, const Rooms& rooms) const {
    connection.Queue(Delivery{});
    Seals seals;
    RecordHeader header;
    std::vector<iovec> slices;
    uint64_t gathered = 0;
    for (size_t i = 0; i < batch.size(); ++i) {
      if (rooms.wanted[i] == 0) continue;
      const WriteOp& op = *batch[i].op;
      const uint64_t size = batch[i].offered.size;
      if (!op.sealed) {
        header.resize(HeaderBytes(op.block));
        StartHeader(header, op.block, op.parent);
      }
      for (uint64_t chunk = 0; chunk < ChunkCount(size); ++chunk) {
        if (gathered >= kStrideBytes) {
          KVTIER_TRY(connection.Write(slices, deadline_));
          slices.clear();
          gathered = 0;
        }
        const Range range = ChunkRange(chunk, size);
        if (!op.sealed)
          SetChunkCrc(header, chunk, CopyRange({}, op.from, range, CopyMode::kCached));
        Append(slices, op.from, range);
        gathered += range.size();
      }
      if (!op.sealed) SealWithCrc(header);
      seals.seals.push_back(SealOf(op.sealed ? op.header : header));
    }
    KVTIER_TRY(connection.Write(slices, deadline_));
    return connection.Send(seals, deadline_);
  }

  Result<> Settle(Connection& connection, const Batch& batch) const {
    Stored stored;
    KVTIER_TRY(connection.Expect(stored, deadline_));
    if (stored.fates.size() != batch.size()) return FailProtocol();
    for (size_t i = 0; i < batch.size(); ++i) batch[i].op->state = StateOf(stored.fates[i]);
    return {};
  }

  const uint32_t copies_;
  const Deadline deadline_;
  std::deque<Scope> scopes_;  // Of the sealed ops.
  std::mutex mutex_;
  std::deque<Item> backlog_;
  uint64_t backlog_bytes_ = 0;
  Crew crew_;
};

}  // namespace

Result<> StoreAt(Fleet& fleet, const Peer& peer, std::span<WriteOp* const> ops, uint32_t copies,
                 Deadline deadline) {
  return StoreCall(fleet, peer, copies, deadline).Run(ops);
}

}  // namespace kvtier::net
