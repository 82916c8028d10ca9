#include "pool/reader.h"

#include <algorithm>
#include <utility>

namespace kvtier {
namespace {

/// A block whose device read another caller is making, or has just made.
struct Follower {
  Wanted* wanted;
  BlockInfo block;
  std::shared_ptr<Flights::Flight> flight;
};

/// Runs a function when it goes out of scope.
template <typename Function>
struct AtExit {
  explicit AtExit(Function its_function) : function(std::move(its_function)) {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() { function(); }
  Function function;
};

}  // namespace

/// One walk down the tiers.
class Reader::Pass {
 public:
  /// With `may_follow`, blocks that others are reading are left in followers().
  Pass(Reader& reader, const Scope& scope, ReadMode mode, Deadline deadline, bool may_follow)
      : reader_(reader),
        stack_(reader.stack_),
        scope_(scope),
        mode_(mode),
        deadline_(deadline),
        may_follow_(may_follow) {}

  void Run(std::vector<Wanted*> pending) {
    std::vector<Digest> hits;
    for (const auto& tier : stack_.tiers()) {
      // A block that is hot in memory must not grow cold on disk, or a restart would lose it.
      if (!hits.empty()) {
        std::vector<uint8_t> found(hits.size());
        tier->Find(hits, found, Probe::kUseAll);
      }
      if (pending.empty()) continue;
      ReadFrom(*tier, pending);
      const bool last = tier == stack_.tiers().back();
      std::erase_if(pending, [&](const Wanted* wanted) {
        if (wanted == nullptr) return true;
        if (wanted->status == Status::kOk && !last) hits.push_back(wanted->digest);
        return wanted->status == Status::kOk || wanted->status == Status::kSizeMismatch;
      });
    }
  }

  std::vector<Follower>& followers() { return followers_; }

 private:
  /// Sets to null the blocks that become followers.
  void ReadFrom(Tier& tier, std::span<Wanted*> pending) {
    pending_ = pending;
    digests_.resize(pending.size());
    std::ranges::transform(pending, digests_.begin(), &Wanted::digest);
    ops_.clear();
    ops_.resize(pending.size());
    const Leases leases(tier, PointersTo(ops_, &ReadOp::lease));
    tier.Pin(digests_, leases.all());

    std::vector<ReadOp*> reads;
    reads.reserve(pending.size());
    for (size_t i = 0; i < pending.size(); ++i) {
      if (ops_[i].lease && Prepare(tier, *pending[i], ops_[i])) reads.push_back(&ops_[i]);
    }
    if (reads.empty()) return;
    if (tier.persistent()) {
      ReadFromDisk(tier, reads);
    } else {
      tier.Read(reads, deadline_);
    }
    for (const ReadOp* op : reads) {
      Wanted* wanted = pending[IndexOf(op)];
      if (wanted == nullptr || op->status == Status::kMiss) continue;
      wanted->status = op->status;
      if (op->status == Status::kOk) wanted->write_id = op->block.write_id;
    }
  }

  /// Whether a pinned block is to be read.
  bool Prepare(const Tier& tier, Wanted& wanted, ReadOp& op) const {
    const uint64_t size = op.lease.size;
    if (wanted.write_id != 0 && wanted.write_id != op.lease.write_id) return false;
    if (mode_ == ReadMode::kWarm && !tier.persistent()) {
      wanted.status = Status::kOk;
      return false;
    }
    if (mode_ == ReadMode::kWhole ? EndOf(wanted.into) != size : EndOf(wanted.into) > size) {
      wanted.status = Status::kSizeMismatch;
      return false;
    }
    op.block = {&scope_, wanted.key, size, op.lease.write_id};
    op.into = wanted.into;
    op.ranged = mode_ == ReadMode::kRanges && BytesIn(op.into, {0, size}) < size;
    return true;
  }

  size_t IndexOf(const ReadOp* op) const { return static_cast<size_t>(op - ops_.data()); }

  void Follow(const ReadOp* op, std::shared_ptr<Flights::Flight> flight) {
    followers_.push_back(
        {std::exchange(pending_[IndexOf(op)], nullptr), op->block, std::move(flight)});
  }

  void ReadFromDisk(Tier& tier, std::vector<ReadOp*> reads) {
    std::vector<ReadOp*> whole;
    std::vector<Digest> led;
    for (ReadOp* op : reads) {
      if (op->ranged) continue;
      whole.push_back(op);
      if (may_follow_) led.push_back(digests_[IndexOf(op)]);
    }
    followers_.reserve(followers_.size() + whole.size());
    std::vector<ReadOp*> shared(whole.size());
    auto followed = reader_.flights_.Join(led);
    size_t kept = 0;
    for (size_t i = 0; i < led.size(); ++i) {
      if (followed[i]) {
        Follow(whole[i], std::move(followed[i]));
      } else {
        led[kept] = led[i];
        whole[kept++] = whole[i];
      }
    }
    led.resize(kept);
    if (may_follow_) whole.resize(kept);
    const AtExit land([&] { reader_.flights_.Land(led, shared); });

    std::vector<WriteOp> copies = PlanCopies(whole);
    if (copies.empty()) {
      ReadUnfollowed(tier, reads);
    } else {
      ReadAndPromote(tier, reads, whole, copies);
    }
    for (size_t i = 0; i < whole.size(); ++i) {
      // A block that went into memory took its header along, and followers will find it there.
      const ReadOp& op = *whole[i];
      if (op.status == Status::kOk && !op.header.empty() && !op.into.empty()) shared[i] = whole[i];
    }
  }

  std::vector<WriteOp> PlanCopies(std::span<ReadOp* const> whole) const {
    std::vector<WriteOp> copies;
    if (!reader_.promote_ && mode_ != ReadMode::kWarm) return copies;
    copies.reserve(whole.size());
    for (const ReadOp* op : whole) {
      copies.push_back(CopyOf(op->lease, digests_[IndexOf(op)], op->lease.parent, scope_.stamp(),
                              HeaderBytes(op->block)));
    }
    return copies;
  }

  /// The drive writes into the memory tier, and the caller's copy is made from there as it is
  /// verified, so promotion costs one copy that overlaps the I/O.
  void ReadAndPromote(Tier& tier, std::vector<ReadOp*>& reads, std::span<ReadOp* const> whole,
                      std::span<WriteOp> copies) {
    Tier& front = *stack_.front();
    const std::vector<WriteOp*> writes = PointersTo(copies);
    const Leases leases(front, PointersTo(copies, &WriteOp::lease));
    front.Reserve(writes);
    std::vector<std::vector<Piece>> mirrors(copies.size());
    for (size_t i = 0; i < copies.size(); ++i) {
      if (copies[i].state == WriteState::kExists && may_follow_) Follow(whole[i], nullptr);
      if (copies[i].state != WriteState::kReserved) continue;
      front.Map(copies[i].lease, mirrors[i]);
      whole[i]->mirror = mirrors[i];
    }
    ReadUnfollowed(tier, reads);
    std::vector<WriteOp*> filled;
    for (size_t i = 0; i < copies.size(); ++i) {
      if (copies[i].state != WriteState::kReserved || whole[i]->status != Status::kOk) continue;
      copies[i].header = std::move(whole[i]->header);
      copies[i].parent = ParentOf(copies[i].header);
      filled.push_back(&copies[i]);
    }
    front.Write(filled, deadline_);
    stack_.CommitCopies(tier, front, writes, deadline_);
    reader_.promotions_.Add(std::ranges::count(copies, WriteState::kStored, &WriteOp::state));
  }

  void ReadUnfollowed(Tier& tier, std::vector<ReadOp*>& reads) const {
    std::erase_if(reads, [&](const ReadOp* op) {
      return pending_[IndexOf(op)] == nullptr || (mode_ == ReadMode::kWarm && op->mirror.empty());
    });
    tier.Read(reads, deadline_);
  }

  Reader& reader_;
  Stack& stack_;
  const Scope& scope_;
  const ReadMode mode_;
  const Deadline deadline_;
  const bool may_follow_;
  std::vector<Follower> followers_;
  // For the tier being read, in step with each other.
  std::span<Wanted*> pending_;
  std::vector<Digest> digests_;
  std::vector<ReadOp> ops_;
};

void Reader::Read(const Scope& scope, std::span<Wanted> blocks, ReadMode mode, Deadline deadline) {
  Pass first(*this, scope, mode, deadline, true);
  first.Run(PointersTo(blocks));
  shared_reads_.Add(first.followers().size());
  std::vector<Wanted*> again;
  for (auto& [wanted, block, flight] : first.followers()) {
    if (flight && !flights_.Await(*flight, deadline)) {
      wanted->status = Status::kTimeout;
      continue;
    }
    if (flight && mode != ReadMode::kWarm && Flights::Serve(*flight, block, wanted->into)) {
      wanted->status = Status::kOk;
      wanted->write_id = block.write_id;
    } else {
      again.push_back(wanted);
    }
    flight = nullptr;
  }
  if (!again.empty()) Pass(*this, scope, mode, deadline, false).Run(std::move(again));
}

}  // namespace kvtier
