#include <deque>
#include <mutex>

#include "base/error.h"
#include "kvtier/store.h"
#include "net/calls.h"
#include "net/landing.h"

namespace kvtier::net {
namespace {

/// What a block is taken to weigh, when neither the caller nor an earlier block says.
constexpr uint64_t kGuessedBytes = 32 * kKiB;

/// The chunks that any of the pieces touch.
Runs RunsOf(Pieces pieces) {
  Runs runs;
  ForEachPiece(pieces, {0, kMaxBlockBytes}, [&](const Piece& piece) {
    if (piece.size == 0) return;
    const auto first = static_cast<uint32_t>(piece.offset / kChunkBytes);
    const auto end = static_cast<uint32_t>(ChunkCount(piece.offset + piece.size));
    if (runs.empty() || runs.back().second < first) runs.emplace_back(first, end);
    runs.back().second = end;
  });
  return runs;
}

/// Cuts the chunks of `runs` that are not in `except` into parts that each fit one Want.
std::vector<Runs> PartsOf(const Runs& runs, const Runs& except) {
  std::vector<Runs> parts;
  uint32_t room = 0;
  auto skipped = except.begin();
  for (const auto& [first, end] : runs) {
    for (uint32_t chunk = first; chunk < end; ++chunk) {
      while (skipped != except.end() && skipped->second <= chunk) ++skipped;
      if (skipped != except.end() && skipped->first <= chunk) continue;
      if (room == 0) {
        parts.emplace_back();
        room = kMaxPartChunks;
      }
      Runs& part = parts.back();
      if (part.empty() || part.back().second < chunk) part.emplace_back(chunk, chunk);
      ++part.back().second;
      --room;
    }
  }
  return parts;
}

Status StatusOf(Finding finding) {
  switch (finding) {
    case Finding::kFound:
      return Status::kOk;
    case Finding::kAbsent:
      return Status::kMiss;
    case Finding::kDamaged:
      return Status::kCorrupt;
    case Finding::kLate:
      return Status::kTimeout;
    case Finding::kUnreadable:
      break;
  }
  return Status::kIoError;
}

/// A block's first part brings its header. Any more are asked for once that has been opened, by its
/// write id, and on whichever stream is free.
class FetchCall {
 public:
  FetchCall(Fleet& fleet, const Peer& peer, std::span<PeerFetch* const> ops, Deadline deadline,
            const Opened& opened)
      : ops_(ops),
        scope_(ScopeName::Of(*ops.front()->block.scope)),
        deadline_(deadline),
        opened_(opened),
        progress_(ops.size()),
        crew_(fleet, peer, deadline, [this](Connection& connection) { return Work(connection); }) {}

  Result<> Run() {
    std::vector<Part> parts;
    parts.reserve(ops_.size());
    for (size_t i = 0; i < ops_.size(); ++i) parts.push_back(FirstPart(i));
    PutBack(std::move(parts));
    Result<> outcome = crew_.Run();
    for (size_t i = 0; i < ops_.size(); ++i) {
      const bool ended = progress_[i].parts_left == 0 || progress_[i].status != Status::kOk;
      ops_[i]->status = ended     ? progress_[i].status
                        : outcome ? Status::kIoError
                                  : StatusFor(outcome.error());
    }
    return outcome;
  }

 private:
  struct Part {
    size_t op;
    Want want;
    uint64_t bytes = 0;  ///< A guess.
    // Once it has been answered:
    Status status = Status::kOk;
    bool doubted = false;
  };
  using Batch = std::vector<Part>;

  struct Progress {
    size_t parts_left = 1;
    Status status = Status::kOk;
  };

  [[nodiscard]] Part FirstPart(size_t index) const {
    const PeerFetch& op = *ops_[index];
    Part part{index, {op.block.key, Intent::kRanges, op.wanted_size, op.wanted_write_id}};
    if (op.header_only) return part;
    if (op.ranges.empty()) {
      part.want.intent = Intent::kWhole;
      part.want.runs = {{0, kMaxPartChunks}};
      part.bytes = std::min(op.wanted_size != 0 ? op.wanted_size : op.eager_bytes, kMaxBatchBytes);
      if (part.bytes == 0) part.bytes = kGuessedBytes;
    } else if (std::vector<Runs> all = PartsOf(RunsOf(op.ranges), {}); !all.empty()) {
      part.want.runs = std::move(all.front());
      part.bytes = BytesOfRuns(part.want.runs, EndOf(op.ranges));
    }
    return part;
  }

  [[nodiscard]] Part MorePart(size_t index, Runs runs) const {
    const BlockInfo& block = ops_[index]->block;
    const uint64_t bytes = BytesOfRuns(runs, block.size);
    return {index, {block.key, Intent::kMore, block.size, block.write_id, std::move(runs)}, bytes};
  }

  /// Puts parts at the head of the backlog, so that blocks are finished in order.
  void PutBack(Batch parts) {
    if (parts.empty()) return;
    std::unique_lock lock(mutex_);
    for (const Part& part : parts) backlog_bytes_ += part.bytes;
    backlog_.insert(backlog_.begin(), std::make_move_iterator(parts.begin()),
                    std::make_move_iterator(parts.end()));
    const uint64_t bytes = backlog_bytes_;
    const size_t count = backlog_.size();
    lock.unlock();
    crew_.Recruit(bytes, count);
  }

  /// A stream that is busy leaves the last parts to those that are not.
  Batch Take(bool busy) {
    Batch batch;
    const std::scoped_lock lock(mutex_);
    const uint64_t share = crew_.ShareOf(backlog_bytes_);
    if (crew_.failed() || (busy && backlog_.size() < 4)) return batch;
    uint64_t bytes = 0;
    uint64_t request_bytes = 0;
    for (; !backlog_.empty() && batch.size() < kMaxBatchBlocks; backlog_.pop_front()) {
      Part& part = backlog_.front();
      bytes += part.bytes;
      request_bytes +=
          sizeof(Want) + part.want.key.size() + part.want.runs.size() * sizeof(net::Run);
      if (!batch.empty() && (bytes > share || request_bytes > kMaxRequestBytes)) break;
      backlog_bytes_ -= part.bytes;
      if (progress_[part.op].status == Status::kOk) batch.push_back(std::move(part));
    }
    return batch;
  }

  Result<> Work(Connection& connection) {
    std::deque<Batch> asked;
    const uint64_t heard = connection.frames_read();
    Result<> outcome = Pump(connection, asked);
    if (!outcome && connection.frames_read() == heard) {
      for (; !asked.empty(); asked.pop_back()) PutBack(std::move(asked.back()));
    }
    return outcome;
  }

  Result<> Pump(Connection& connection, std::deque<Batch>& asked) {
    while (true) {
      while (asked.size() < kPipelineDepth) {
        Batch batch = Take(!asked.empty());
        if (batch.empty()) break;
        Query request{scope_, BudgetOf(deadline_)};
        request.wants.reserve(batch.size());
        for (const Part& part : batch) request.wants.push_back(part.want);
        connection.Queue(request);
        asked.push_back(std::move(batch));
      }
      KVTIER_TRY(connection.Flush(deadline_));
      if (asked.empty()) return {};
      KVTIER_TRY(Receive(connection, asked.front()));
      asked.pop_front();
    }
  }

  Result<> Receive(Connection& connection, Batch& batch) {
    Blocks reply;
    KVTIER_TRY(connection.Expect(reply, deadline_));
    const size_t count = reply.answers.size();
    if (count == 0 || count > batch.size()) return FailProtocol();
    std::vector<Landing> chunks;
    std::vector<Part*> owners;
    Batch more;
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; ++i) {
      Part& part = batch[i];
      part.status = StatusOf(reply.answers[i].finding);
      if (part.status != Status::kOk) continue;
      const PeerFetch& op = *ops_[part.op];
      const auto sent = Open(part, reply.answers[i].header, more);
      KVTIER_TRY(sent);
      const bool kept = part.status == Status::kOk;
      for (const auto& [first, end] : sent->runs) {
        for (uint32_t chunk = first; chunk < end; ++chunk) {
          const Range range = ChunkRange(chunk, sent->size);
          chunks.push_back({kept ? op.into : Pieces(), kept ? op.mirror : Pieces(), range});
          owners.push_back(&part);
          bytes += range.size();
        }
      }
    }
    if (bytes > kMaxBatchBytes) return FailProtocol();
    for (Part& part : std::span(batch).subspan(count)) {
      part.bytes = std::max(part.bytes, bytes / count);
      more.push_back(std::move(part));
    }
    PutBack(std::move(more));
    KVTIER_TRY(Land(connection, chunks, deadline_));
    if (reply.lent) connection.Queue(Taken{});
    for (size_t i = 0; i < chunks.size(); ++i) {
      Part& part = *owners[i];
      if (part.status == Status::kOk &&
          chunks[i].crc != ChunkCrc(ops_[part.op]->header, chunks[i].range.begin / kChunkBytes)) {
        part.status = Status::kCorrupt;
        part.doubted = true;
      }
    }
    Finish(connection, std::span(batch).first(count));
    return {};
  }

  /// What follows the answer for a part.
  struct Sent {
    uint64_t size;
    Runs runs;
  };

  /// Takes the header of a block that was found, and adds the parts that are still to be asked for.
  Result<Sent> Open(Part& part, std::string_view header, Batch& more) {
    PeerFetch& op = *ops_[part.op];
    if (part.want.intent == Intent::kMore) return Sent{part.want.size, part.want.runs};
    const auto bytes = std::as_bytes(std::span(header));
    op.header.assign(bytes.begin(), bytes.end());
    BlockInfo block = op.block;
    // The peer checks a header before it sends it. Without one, the payload's length is unknown.
    if (UnpackHeader(op.header, block).empty() || !HeaderMatches(op.header, block)) {
      const std::scoped_lock lock(mutex_);
      progress_[part.op].status = Status::kCorrupt;
      return Fail(ErrorCode::kIo, "it sent a header that is damaged, or is another block's");
    }
    op.block = block;
    op.lease.size = block.size;
    op.lease.write_id = block.write_id;
    op.lease.parent = ParentOf(op.header);
    Sent sent{block.size, part.want.RunsIn(block.size, block.write_id)};
    if (!opened_(op)) {
      part.status = Status::kMiss;
      return sent;
    }
    const Want needed{.runs = RunsOf(op.mirror.empty() ? op.into : op.mirror)};
    std::vector<Runs> parts = PartsOf(needed.RunsIn(block.size, block.write_id), sent.runs);
    if (parts.empty()) return sent;
    if (sent.runs.empty()) {  // It is not the size or the write that was wanted.
      part.status = Status::kMiss;
      return sent;
    }
    for (Runs& runs : parts) more.push_back(MorePart(part.op, std::move(runs)));
    const std::scoped_lock lock(mutex_);
    progress_[part.op].parts_left += parts.size();
    return sent;
  }

  void Finish(Connection& connection, std::span<const Part> parts) {
    Doubt doubt{scope_};
    std::unique_lock lock(mutex_);
    for (const Part& part : parts) {
      Progress& progress = progress_[part.op];
      --progress.parts_left;
      if (progress.status != Status::kOk) continue;
      progress.status = part.status;
      if (part.doubted) doubt.keys.push_back(part.want.key);
    }
    lock.unlock();
    if (!doubt.keys.empty()) connection.Queue(doubt);
  }

  const std::span<PeerFetch* const> ops_;
  const ScopeName scope_;
  const Deadline deadline_;
  const Opened& opened_;
  std::mutex mutex_;
  std::vector<Progress> progress_;
  std::deque<Part> backlog_;
  uint64_t backlog_bytes_ = 0;
  Crew crew_;
};

}  // namespace

Result<> FetchFrom(Fleet& fleet, const Peer& peer, std::span<PeerFetch* const> ops,
                   Deadline deadline, const Opened& opened) {
  return ops.empty() ? Result<>() : FetchCall(fleet, peer, ops, deadline, opened).Run();
}

}  // namespace kvtier::net
