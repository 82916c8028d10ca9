#include "pool/reader.h"

#include <algorithm>
#include <utility>

namespace kvtier {

/// A block whose device read another caller is making, or has just made.
struct Follower {
  Wanted* wanted;
  BlockInfo block;
  std::shared_ptr<Flights::Flight> flight;
};

namespace {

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
  Pass(Reader& reader, const Scope& scope, const Reading& reading, bool may_follow)
      : reader_(reader),
        stack_(reader.stack_),
        scope_(scope),
        reading_(reading),
        mode_(reading.mode),
        deadline_(reading.deadline),
        may_follow_(may_follow) {}

  void Run(std::vector<Wanted*> pending) {
    std::vector<Digest> hits;
    for (size_t index = reading_.first_tier; index < stack_.tiers().size(); ++index) {
      const auto& tier = stack_.tiers()[index];
      // A block that is hot in memory must not grow cold on disk, or a restart would lose it.
      if (!hits.empty()) {
        std::vector<uint8_t> found(hits.size());
        tier->Find(hits, found, Probe::kUseAll);
      }
      if (pending.empty() || index >= reading_.end_tier) continue;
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
      ReadOp& op = ops_[i];
      if (!op.lease || !Prepare(tier, *pending[i], op)) continue;
      if (Lends(&op) && (!tier.persistent() || !reader_.promote_ || op.ranged)) {
        HandOver(&op, tier, op.lease);
      } else {
        reads.push_back(&op);
      }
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
    if (reader_.promote_to_gpu_ && reading_.gpu != nullptr && tier.gpu() == nullptr)
      KeepOnGpu(tier, reads);
  }

  [[nodiscard]] bool Lends(const ReadOp* op) const {
    const Wanted* wanted = pending_[IndexOf(op)];
    return wanted != nullptr && wanted->lent != nullptr;
  }

  void HandOver(const ReadOp* op, Tier& tier, Lease& lease, bool promoted = false) {
    Wanted& wanted = *pending_[IndexOf(op)];
    wanted.status = Status::kOk;
    wanted.write_id = lease.write_id;
    *wanted.lent = {&tier, std::exchange(lease, {}), promoted};
  }

  /// Copies what the caller has just been given into the GPU tier, which needs no bus.
  void KeepOnGpu(Tier& from, std::span<ReadOp* const> reads) {
    std::vector<WriteOp> copies;
    for (const ReadOp* op : reads) {
      if (op->status != Status::kOk || op->ranged) continue;
      // A block that went into the front tier took its header along, and moves up at its next hit.
      const auto header =
          from.persistent() ? std::span<const std::byte>(op->header) : from.HeaderOf(op->lease);
      if (header.empty()) continue;
      WriteOp& copy = copies.emplace_back(CopyOf(op->lease, digests_[IndexOf(op)], ParentOf(header),
                                                 scope_.stamp(), HeaderBytes(op->block)));
      copy.header.assign(header.begin(), header.end());
      copy.from = op->into;
      copy.gpu = op->gpu;
    }
    Tier& to = *stack_.gpu_tier();
    Stack::Write(to, PointersTo(copies), Now(),
                 [&](auto written) { stack_.CommitCopies(from, to, written, deadline_); });
    reader_.promotions_.Add(std::ranges::count(copies, WriteState::kStored, &WriteOp::state));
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
    op.ranged = mode_ == ReadMode::kRanges && BytesIn(wanted.into, {0, size}) < size;
    if (wanted.lent == nullptr) op.into = wanted.into;
    op.gpu = reading_.gpu;
    op.shared = reading_.shared;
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
    for (size_t i = 0; i < copies.size(); ++i) {
      ReadOp* op = whole[i];
      if (!Lends(op) || (!op->mirror.empty() && op->status != Status::kOk)) continue;
      if (copies[i].state == WriteState::kStored) {
        HandOver(op, front, copies[i].lease, true);
      } else {
        HandOver(op, tier, op->lease);
      }
    }
  }

  void ReadUnfollowed(Tier& tier, std::vector<ReadOp*>& reads) const {
    std::erase_if(reads, [&](const ReadOp* op) {
      return pending_[IndexOf(op)] == nullptr ||
             ((mode_ == ReadMode::kWarm || Lends(op)) && op->mirror.empty());
    });
    tier.Read(reads, deadline_);
  }

  Reader& reader_;
  Stack& stack_;
  const Scope& scope_;
  const Reading reading_;
  const ReadMode mode_;
  const Deadline deadline_;
  const bool may_follow_;
  std::vector<Follower> followers_;
  // For the tier being read, in step with each other.
  std::span<Wanted*> pending_;
  std::vector<Digest> digests_;
  std::vector<ReadOp> ops_;
};

void Reader::Read(const Scope& scope, std::span<Wanted> blocks, Reading reading) {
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
