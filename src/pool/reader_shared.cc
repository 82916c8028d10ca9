// The part of Reader that reads from shared tiers and from peers.

#include <algorithm>
#include <array>
#include <deque>
#include <optional>
#include <utility>

#include "pool/reader_pass.h"

namespace kvtier {

/// One pass's visit to one tier. A block's size is known only once its header has come, so room in
/// the front tier is taken then, and a miss evicts nothing.
///
/// A block that is to be lent, and cannot be lent from the front tier, is left as kOk with no
/// lease. Its client then asks for the bytes themselves.
class Reader::Pass::SharedRead {
 public:
  SharedRead(Pass& pass, const Level& level)
      : pass_(pass),
        reader_(pass.reader_),
        level_(level),
        front_(pass.LandsInFront(level) ? pass.stack_.front().get() : nullptr),
        watch_(pass.stack_.removals()) {}

  void Run(std::span<Wanted*> pending) {
    // Followers find the block in the front tier, so without promotion there is nothing to share.
    const bool promotes = front_ != nullptr && pass_.mode_ != ReadMode::kRanges &&
                          (level_.promote_after == 1 || pass_.mode_ == ReadMode::kWarm);
    std::vector<Digest> led;
    std::vector<std::shared_ptr<Flights::Flight>> followed(pending.size());
    if (promotes && pass_.may_follow_) {
      for (const Wanted* wanted : pending) led.push_back(wanted->digest);
      followed = reader_.flights_.Join(led);
      size_t next = 0;
      std::erase_if(led, [&](Digest) { return followed[next++] != nullptr; });
    }
    const std::vector<ReadOp*> none(led.size());
    const AtExit land([&] { reader_.flights_.Land(led, none); });
    std::vector<Wanted*> unlent;
    for (size_t i = 0; i < pending.size(); ++i) {
      if (followed[i]) {
        pass_.followers_.push_back({std::exchange(pending[i], nullptr), {}, followed[i]});
      } else if (pending[i]->lent != nullptr && !promotes) {
        unlent.push_back(pending[i]);
      } else {
        blocks_.emplace_back().wanted = pending[i];
      }
    }
    LeaveToClient(unlent);
    if (!blocks_.empty()) Fetch();
  }

 private:
  struct Block : PeerFetch {
    Wanted* wanted = nullptr;
    bool rises = false;
    WriteOp copy;
    std::vector<Piece> room;
  };

  void LeaveToClient(std::span<Wanted* const> blocks) const {
    std::vector<uint8_t> likely(blocks.size(), level_.shared != nullptr ? 1 : 0);
    if (level_.shared == nullptr) {
      std::vector<Digest> digests(blocks.size());
      std::ranges::transform(blocks, digests.begin(), &Wanted::digest);
      pass_.stack_.remote()->Inquire(digests, likely, true, pass_.deadline_);
    }
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (likely[i] != 0) blocks[i]->status = Status::kOk;
    }
  }

  void Fetch() {
    for (Block& block : blocks_) {
      const Wanted& wanted = *block.wanted;
      block.id = {wanted.digest, pass_.scope_.stamp()};
      block.block = {&pass_.scope_, wanted.key};
      if (level_.shared != nullptr) block.eager_bytes = EagerBytes(wanted);
      if (pass_.mode_ == ReadMode::kRanges) block.ranges = wanted.into;
      if (pass_.mode_ == ReadMode::kWhole) block.wanted_size = EndOf(wanted.into);
      block.wanted_write_id = wanted.write_id;
    }
    std::optional<Leases> leases;
    if (front_ != nullptr)
      leases.emplace(*front_,
                     PointersTo(blocks_, [](Block& each) -> Lease& { return each.copy.lease; }));
    const Opened direct = [&](FetchOp& op) { return Direct(static_cast<Block&>(op)); };
    if (level_.shared != nullptr) {
      level_.shared->Fetch(PointersTo(blocks_, [](Block& each) -> FetchOp& { return each; }),
                           pass_.deadline_, direct);
    } else {
      pass_.stack_.remote()->Fetch(
          PointersTo(blocks_, [](Block& each) -> PeerFetch& { return each; }), pass_.deadline_,
          direct);
    }
    Promote();
    for (Block& block : blocks_) {
      Report(block, *block.wanted);
      if (block.wanted->lent != nullptr && block.copy.state == WriteState::kStored)
        HandOver(*block.wanted, *front_, block.copy.lease, true);
    }
  }

  [[nodiscard]] uint64_t EagerBytes(const Wanted& wanted) const {
    if (pass_.mode_ == ReadMode::kWarm) {
      const std::optional<Sighting> known = level_.shared->index().Get(wanted.digest);
      return known ? known->stored_bytes : 0;
    }
    // Ranges come with the header if most of what lies before their end is wanted.
    const uint64_t end = EndOf(wanted.into);
    return BytesIn(wanted.into, {0, end}) >= end / 2 ? RoundUp(end, kChunkBytes) : 0;
  }

  /// It runs on the tier's threads, and touches only this block and the front tier.
  bool Direct(Block& block) const {
    if (block.copy.lease) {  // An earlier replica failed half way, and this may be another write.
      front_->Release(std::array{&block.copy.lease});
      block.copy = {};
      block.mirror = {};
      block.room.clear();
    }
    if (!pass_.Prepare(level_, *block.wanted, block)) return false;
    block.rises = !block.ranged && pass_.Rises(level_, block.id.digest);
    if (block.rises && front_ != nullptr) {
      block.copy = pass_.CopyFor(block, block.id.digest);
      front_->Reserve(std::array{&block.copy});
      if (block.copy.state == WriteState::kReserved) front_->Map(block.copy.lease, block.room);
      block.mirror = block.room;
    }
    if (!block.into.empty() || !block.mirror.empty()) return true;
    if (block.wanted->lent != nullptr) block.wanted->status = Status::kOk;
    return false;
  }

  void Promote() {
    std::vector<ReadOp*> reads;
    std::vector<WriteOp*> copies;
    std::vector<std::pair<const ReadOp*, Digest>> held;
    std::vector<Departure> departures;
    for (Block& block : blocks_) {
      if (!block.rises) continue;
      reads.push_back(&block);
      copies.push_back(&block.copy);
      if (block.status != Status::kOk) continue;
      held.emplace_back(&block, block.id.digest);
      departures.push_back({block.id.digest, block.id.stamp, block.lease.size});
    }
    const auto above = std::ranges::find_if(level_.up, &Level::usable);
    if (front_ != nullptr) {
      pass_.FinishPromotion(level_, watch_, reads, copies);
    } else if (above != level_.up.end() && (*above)->local != nullptr) {
      pass_.CopyFromCaller(level_, watch_, *(*above)->local, held);
    } else if (level_.shared != nullptr) {
      reader_.mover_.Send(level_.up, departures);
    }
    if (pass_.KeepsOnGpu(level_))
      pass_.CopyFromCaller(level_, watch_, *pass_.stack_.gpu_tier(), held);
  }

  Pass& pass_;
  Reader& reader_;
  const Level& level_;
  Tier* const front_;
  const Removals::Watch watch_;
  std::deque<Block> blocks_;
};

void Reader::Pass::ReadShared(const Level& level, std::span<Wanted*> pending) {
  if (level.shared == nullptr || level.usable()) SharedRead(*this, level).Run(pending);
}

}  // namespace kvtier
