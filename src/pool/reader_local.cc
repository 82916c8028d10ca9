// The part of Reader that reads from this host's memory and drives.

#include <algorithm>
#include <utility>

#include "pool/reader_pass.h"

namespace kvtier {

/// One pass's visit to one tier. Its vectors are in step with `pending`.
class Reader::Pass::LocalRead {
 public:
  LocalRead(Pass& pass, const Level& level, std::span<Wanted*> pending)
      : pass_(pass),
        reader_(pass.reader_),
        level_(level),
        tier_(*level.local),
        pending_(pending),
        digests_(pending.size()),
        ops_(pending.size()),
        leases_(tier_, PointersTo(ops_, &ReadOp::lease)) {
    std::ranges::transform(pending, digests_.begin(), &Wanted::digest);
  }

  void Run() {
    tier_.Pin(digests_, leases_.all());
    const bool lands = pass_.LandsInFront(level_);
    const bool to_gpu = pass_.KeepsOnGpu(level_);
    const bool by_mover = !lands && !level_.up.empty();

    if (lands) promoted_.resize(ops_.size());
    std::vector<ReadOp*> reads;
    reads.reserve(ops_.size());
    std::vector<std::pair<const ReadOp*, Digest>> for_gpu;
    std::vector<Departure> rising;
    std::vector<Departure> used;
    for (size_t i = 0; i < ops_.size(); ++i) {
      ReadOp& op = ops_[i];
      if (!op.lease || !pass_.Prepare(level_, *pending_[i], op)) continue;
      const Departure block{digests_[i], pass_.scope_.stamp(), op.lease.size};
      if (level_.mends) used.push_back(block);
      const bool rises =
          (lands || to_gpu || by_mover) && !op.ranged && pass_.Rises(level_, digests_[i]);
      if (rises && lands) promoted_[i] = 1;
      if (rises && to_gpu) for_gpu.emplace_back(&op, digests_[i]);
      if (rises && by_mover) rising.push_back(block);
      if (Lends(&op) && !(rises && lands)) {
        HandOver(*pending_[i], tier_, op.lease);
      } else {
        reads.push_back(&op);
      }
    }
    if (!reads.empty())
      tier_.persistent() ? ReadFromDisk(reads) : tier_.Read(reads, pass_.deadline_);
    for (const ReadOp* op : reads) {
      if (Wanted* wanted = pending_[IndexOf(op)]; wanted != nullptr) Report(*op, *wanted);
    }
    if (to_gpu) pass_.CopyFromCaller(level_, tier_, *pass_.stack_.gpu_tier(), for_gpu);
    reader_.mover_.Send(level_.up, rising);
    if (!used.empty()) reader_.mover_.Mend(level_, used);
  }

 private:
  [[nodiscard]] size_t IndexOf(const ReadOp* op) const {
    return static_cast<size_t>(op - ops_.data());
  }

  [[nodiscard]] bool Lends(const ReadOp* op) const {
    const Wanted* wanted = pending_[IndexOf(op)];
    return wanted != nullptr && wanted->lent != nullptr;
  }

  void Follow(const ReadOp* op, std::shared_ptr<Flights::Flight> flight) {
    pass_.followers_.push_back(
        {std::exchange(pending_[IndexOf(op)], nullptr), op->block, std::move(flight)});
  }

  void ReadFromDisk(std::vector<ReadOp*> reads) {
    std::vector<ReadOp*> whole;
    std::vector<Digest> led;
    for (ReadOp* op : reads) {
      if (op->ranged) continue;
      whole.push_back(op);
      if (pass_.may_follow_) led.push_back(digests_[IndexOf(op)]);
    }
    pass_.followers_.reserve(pass_.followers_.size() + whole.size());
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
    if (pass_.may_follow_) whole.resize(kept);
    const AtExit land([&] { reader_.flights_.Land(led, shared); });

    std::vector<ReadOp*> rising;
    std::ranges::copy_if(whole, std::back_inserter(rising), [&](const ReadOp* op) {
      return !promoted_.empty() && promoted_[IndexOf(op)] != 0;
    });
    rising.empty() ? ReadUnfollowed(reads) : ReadAndPromote(reads, rising);
    for (size_t i = 0; i < whole.size(); ++i) {
      // A block that went into memory took its header along, and followers will find it there.
      const ReadOp& op = *whole[i];
      if (op.status == Status::kOk && !op.header.empty() && !op.into.empty()) shared[i] = whole[i];
    }
  }

  /// The drive writes into the memory tier, and the caller's copy is made from there as it is
  /// verified, so promotion costs one copy that overlaps the I/O.
  void ReadAndPromote(std::vector<ReadOp*>& reads, std::span<ReadOp* const> rising) {
    Tier& front = *pass_.stack_.front();
    std::vector<WriteOp> copies;
    copies.reserve(rising.size());
    for (const ReadOp* op : rising) copies.push_back(pass_.CopyFor(*op, digests_[IndexOf(op)]));
    const std::vector<WriteOp*> writes = PointersTo(copies);
    const Leases leases(front, PointersTo(copies, &WriteOp::lease));
    front.Reserve(writes);
    std::vector<std::vector<Piece>> mirrors(copies.size());
    for (size_t i = 0; i < copies.size(); ++i) {
      if (copies[i].state == WriteState::kExists && pass_.may_follow_) Follow(rising[i], nullptr);
      if (copies[i].state != WriteState::kReserved) continue;
      front.Map(copies[i].lease, mirrors[i]);
      rising[i]->mirror = mirrors[i];
    }
    ReadUnfollowed(reads);
    pass_.FinishPromotion(level_, tier_, rising, writes);
    for (size_t i = 0; i < copies.size(); ++i) {
      ReadOp* op = rising[i];
      if (!Lends(op) || (!op->mirror.empty() && op->status != Status::kOk)) continue;
      if (copies[i].state == WriteState::kStored) {
        HandOver(*pending_[IndexOf(op)], front, copies[i].lease, true);
      } else {
        HandOver(*pending_[IndexOf(op)], tier_, op->lease);
      }
    }
  }

  void ReadUnfollowed(std::vector<ReadOp*>& reads) const {
    std::erase_if(reads, [&](const ReadOp* op) {
      return pending_[IndexOf(op)] == nullptr ||
             ((pass_.mode_ == ReadMode::kWarm || Lends(op)) && op->mirror.empty());
    });
    tier_.Read(reads, pass_.deadline_);
  }

  Pass& pass_;
  Reader& reader_;
  const Level& level_;
  Tier& tier_;
  const std::span<Wanted*> pending_;
  std::vector<Digest> digests_;
  std::vector<ReadOp> ops_;
  std::vector<uint8_t> promoted_;  // Empty if none can be.
  const Leases leases_;
};

void Reader::Pass::ReadLocal(const Level& level, std::span<Wanted*> pending) {
  if (!level.disabled()) LocalRead(*this, level, pending).Run();
}

}  // namespace kvtier
