#include "tier/reserver.h"

#include <algorithm>

#include "tier/disk_format.h"
#include "tier/resize.h"

namespace kvtier {
namespace {

/// Splitting stops short of slivers: a block's extents average at least this.
constexpr uint64_t kMinMeanExtentBytes = 8 * kKiB;
constexpr size_t kMaxDrainedPerBatch = 8192;
constexpr size_t kMaxManifestBacklog = size_t{1} << 20;

}  // namespace

/// One call of Reserve(). It evicts for the whole batch before it places any of it, so that the
/// freed runs have joined. Blocks are placed in order, so a chain is cut only at its tail.
class Reserver::Batch {
 public:
  Batch(Reserver& owner, std::span<WriteOp* const> ops, bool spills)
      : owner_(owner),
        inventory_(owner.inventory_),
        limits_(inventory_.limits()),
        shares_(inventory_.shares()),
        ops_(ops),
        spills_(spills),
        usable_(UsableMask(owner.volumes_)),
        lock_(inventory_.Lock()),
        others_at_work_(inventory_.passing_pins() > 0),
        blocked_by_others_(inventory_.uncommitted() > 0) {}

  void Run() {
    if (!CanWrite()) return;
    admitted_.reserve(ops_.size());
    Admit();
    const size_t admitted = admitted_.size();
    size_t placed = PlacePayloads();
    placed = limits_.on_disk ? PlaceFrames(placed) : PlaceHeaders(placed);
    for (size_t i = 0; i < admitted; ++i) Finish(*admitted_[i], i < placed);
    if (placed < admitted) stuck_ = admitted_[placed];
    if (stuck_ == nullptr) return;
    const std::vector<WriteOp*> refused = StuckChain();
    if (spills_) StartDepartures();
    const bool busy =
        (inventory_.departing_bytes() > 0 || (others_at_work_ && blocked_by_others_)) && !orphan_;
    if (!busy) owner_.Remember(refused.back()->digest);
    // What this batch holds can be evicted once it is released, which may make room for the rest.
    if (placed > 0 || std::ranges::count(ops_, WriteState::kExists, &WriteOp::state) > 0) return;
    const bool tail = admitted == 0 && (orphan_ || growing_ != kNoSlot);
    for (WriteOp* op : refused) {
      op->state = busy ? WriteState::kBusy : tail ? WriteState::kTail : WriteState::kNoRoom;
    }
    // Blocks that are written behind were acknowledged, so to their writer this is an eviction.
    if (!busy && tail && limits_.on_disk && stuck_->sealed) {
      inventory_.CountEvictions(refused.size());
    }
    if (busy || tail || admitted > 0) return;
    // Nothing at all can be evicted, so no later block that is as large will fit either.
    for (WriteOp* op : ops_) {
      if (op->state == WriteState::kWaiting && op->block.size >= stuck_->block.size &&
          TenantOf(*op) == TenantOf(*stuck_) && inventory_.table().Find(op->digest) == kNoSlot) {
        op->state = WriteState::kNoRoom;
      }
    }
  }

  [[nodiscard]] bool HasDepartures() const { return inventory_.departing_bytes() > 0; }

 private:
  /// Makes enough blocks depart for the rest of the batch.
  void StartDepartures() {
    uint64_t wanted = limits_.high_bytes - limits_.low_bytes;
    for (const WriteOp* op : ops_) wanted += op->state == WriteState::kWaiting ? op->block.size : 0;
    const Need need{TenantOf(*stuck_), CostOf(*stuck_), growing_};
    for (size_t count = 0;
         !orphan_ && count < kMaxDrainedPerBatch && inventory_.departing_bytes() < wanted &&
         inventory_.DepartOne(need, blocked_by_others_);
         ++count) {
    }
  }

  bool CanWrite() {
    bool will_pass = false;
    for (size_t i = 0; i < owner_.volumes_.size(); ++i) {
      const bool behind = inventory_.space(i).added.size() > kMaxManifestBacklog;
      if (behind) usable_ &= ~(uint64_t{1} << i);
      will_pass |= owner_.volumes_[i]->breaker.stalled();
    }
    if (usable_ != 0) return true;
    for (WriteOp* op : ops_) op->state = will_pass ? WriteState::kBusy : WriteState::kFailed;
    return false;
  }

  void Admit() {
    BlockTable& table = inventory_.table();
    for (const WriteOp* op : ops_) table.Prefetch(op->digest);
    for (WriteOp* op : ops_) {
      if (Slot existing = table.Find(op->digest); existing != kNoSlot) {
        if (HasBit(usable_, table[existing].volume)) {
          inventory_.Pin(existing, op->lease);
          inventory_.policy().Use({&existing, 1});
          op->state = WriteState::kExists;
          continue;
        }
        inventory_.Unlist(existing);
      }
      if (op->block.size > limits_.high_bytes || !shares_.CouldHold(TenantOf(*op), CostOf(*op))) {
        op->state = WriteState::kNoRoom;
        continue;
      }
      if (admitted_.empty() || op->parent != admitted_.back()->digest) Follow(op->parent);
      if (!MakeRoom(*op)) {
        stuck_ = op;
        return;
      }
      inventory_.Charge(op->block.size, op->header_bytes);
      shares_.Charge(TenantOf(*op), CostOf(*op));
      admitted_.push_back(op);
    }
  }

  void Follow(Digest parent) {
    growing_ = parent ? inventory_.table().Find(parent) : kNoSlot;
    orphan_ = parent && growing_ == kNoSlot && std::ranges::count(owner_.refused_, parent) > 0;
  }

  [[nodiscard]] Tenant TenantOf(const WriteOp& op) const { return shares_.TenantOf(op.stamp.id); }
  [[nodiscard]] uint64_t CostOf(const WriteOp& op) const {
    return inventory_.CostOf(op.block.size,
                             limits_.on_disk ? FrameBytes(1, op.header_bytes) : op.header_bytes);
  }

  /// `cost` is what the op has not been charged yet.
  bool Evict(const WriteOp& op, uint64_t cost = 0, bool draining = false) {
    return !orphan_ && !spills_ &&
           inventory_.EvictOne({TenantOf(op), cost, growing_, draining}, blocked_by_others_);
  }

  bool MakeRoom(const WriteOp& op) {
    const auto fits = [&](uint64_t limit) {
      return inventory_.Fits(op.block.size, op.header_bytes, limit);
    };
    const uint64_t cost = CostOf(op);
    while (!shares_.Allows(TenantOf(op), cost)) {
      if (!Evict(op, cost)) return false;
    }
    while (!fits(limits_.high_bytes)) {
      if (!Evict(op, cost)) return false;
      owner_.draining_ = true;
    }
    // A long drain is spread over batches, since lookups wait for the lock.
    while (owner_.draining_ && drained_ < kMaxDrainedPerBatch) {
      owner_.draining_ = !fits(limits_.low_bytes) && Evict(op, cost, true);
      if (owner_.draining_) ++drained_;
    }
    return true;
  }

  [[nodiscard]] uint64_t Padded(const WriteOp& op) const {
    return RoundUp(op.block.size, limits_.unit_bytes);
  }

  /// Returns how many were placed.
  size_t PlacePayloads() {
    const bool striped = owner_.volumes_.size() > 1;
    uint64_t stripe_bytes = 0;
    size_t volume = 0;
    for (size_t i = 0; i < admitted_.size(); ++i) {
      if (stripe_bytes == 0) {
        for (size_t j = i;
             j < admitted_.size() && !(striped && stripe_bytes >= limits_.stripe_bytes); ++j) {
          stripe_bytes += Padded(*admitted_[j]);
        }
        volume = NextVolume(stripe_bytes);
      }
      WriteOp& op = *admitted_[i];
      const uint64_t size = Padded(op);
      const size_t max_runs =
          op.contiguous ? 1 : std::min<size_t>(4 + size / kMinMeanExtentBytes, kMaxExtents);
      Location& location = op.lease.location;
      while (!Allocate(volume, size, stripe_bytes, max_runs, location.extents)) {
        // A reservation can do with a private buffer, which is better than emptying the tier.
        if (op.contiguous || !EvictFor(op, size, stripe_bytes)) return i;
        volume = RoomiestVolume();
      }
      location.volume = static_cast<uint8_t>(volume);
      location.header_bytes = op.header_bytes;
      stripe_bytes -= size;
    }
    return admitted_.size();
  }

  /// Finds room in memory for the headers of the first `count` blocks. Returns how many were
  /// placed.
  size_t PlaceHeaders(size_t count) {
    for (size_t i = 0; i < count; ++i) {
      while (!inventory_.PlaceHeader(admitted_[i]->lease.location)) {
        if (!Evict(*admitted_[i])) return i;
      }
    }
    return count;
  }

  /// Packs the frames of the first `count` blocks into pages. Returns how many were placed.
  size_t PlaceFrames(size_t count) {
    Extent room;  // What is left of the open page.
    for (size_t i = 0; i < count; ++i) {
      Location& location = admitted_[i]->lease.location;
      const uint32_t bytes = FrameBytes(location.extents.all().size(), location.header_bytes);
      if (i > 0 && location.volume != admitted_[i - 1]->lease.location.volume) room = {};
      if (bytes <= room.size) {
        ++inventory_.space(location.volume).page_sharers[RoundDown(room.offset, kPageBytes)];
      } else {
        const uint64_t size = RoundUp(bytes, kPageBytes);
        const uint64_t batch_bytes = RoundUp((count - i) * bytes, kPageBytes);
        Extents pages;
        while (!Allocate(location.volume, size, batch_bytes, 1, pages)) {
          if (EvictFor(*admitted_[i], size, batch_bytes)) continue;
          // The batch's own payloads have taken the last of the room: give up its tail.
          if (--count == i) return i;
          Location& last = admitted_[count]->lease.location;
          inventory_.FreeExtents(last);
          last.extents = {};
        }
        room = {pages.all().front().offset, size > kPageBytes ? bytes : size};
      }
      location.header_at = room.offset;
      location.header_bytes = bytes;
      room = {room.offset + bytes, room.size - bytes};
    }
    return count;
  }

  void Finish(WriteOp& op, bool placed) {
    Lease& lease = op.lease;
    shares_.Refund(TenantOf(op), CostOf(op));  // Its entry is charged instead.
    if (!placed) {
      inventory_.FreeExtents(lease.location);
      inventory_.Refund(op.block.size, op.header_bytes);
      lease = {};
      return;
    }
    lease.location.sequence = inventory_.NextSequence();
    lease.size = op.block.size;
    lease.write_id = op.block.write_id;
    lease.slot = inventory_.Create(op.digest, op.stamp, lease.size, lease.write_id, lease.location);
    op.state = WriteState::kReserved;
  }

  /// The op that found no room, and the rest of its chain.
  [[nodiscard]] std::vector<WriteOp*> StuckChain() const {
    std::vector<WriteOp*> chain = {stuck_};
    for (auto op = std::ranges::find(ops_, stuck_) + 1; op != ops_.end(); ++op) {
      if ((*op)->state != WriteState::kWaiting || (*op)->parent != chain.back()->digest) break;
      chain.push_back(*op);
    }
    return chain;
  }

  uint64_t FreeBytes(size_t volume) { return inventory_.space(volume).free.free_bytes(); }

  size_t NextVolume(uint64_t stripe_bytes) {
    const size_t count = owner_.volumes_.size();
    for (size_t tried = 0; count > 1 && tried < count; ++tried) {
      const size_t volume = owner_.next_volume_++ % count;
      if (!HasBit(usable_, volume) || owner_.volumes_[volume]->breaker.suspect()) continue;
      if (FreeBytes(volume) >= stripe_bytes || Grow(volume, stripe_bytes, limits_.soft_bytes)) {
        return volume;
      }
    }
    return RoomiestVolume();
  }

  size_t RoomiestVolume() {
    const auto rank = [&](size_t volume) {
      return std::tuple(HasBit(usable_, volume), !owner_.volumes_[volume]->breaker.suspect(),
                        !HasBit(at_floor_, volume), FreeBytes(volume));
    };
    size_t best = 0;
    for (size_t volume = 1; volume < owner_.volumes_.size(); ++volume) {
      if (rank(volume) > rank(best)) best = volume;
    }
    return best;
  }

  bool Allocate(size_t volume, uint64_t size, uint64_t batch_bytes, size_t max_runs, Extents& out) {
    ExtentAllocator& free = inventory_.space(volume).free;
    while (!free.Allocate(size, batch_bytes, 1, out)) {
      if (Grow(volume, batch_bytes, limits_.soft_bytes)) continue;
      if (max_runs > 1 && free.Allocate(size, batch_bytes, max_runs, out)) return true;
      if (!Grow(volume, batch_bytes, limits_.hard_bytes)) return false;
    }
    return true;
  }

  /// Backs more of a volume, unless the tier has reached `limit`. It lets go of the lock meanwhile.
  bool Grow(size_t volume, uint64_t wanted_bytes, uint64_t limit) {
    const uint64_t backed = inventory_.BackedBytes();
    if (backed >= limit || HasBit(at_floor_, volume)) return false;
    const uint64_t to_soft = limits_.soft_bytes - std::min(limits_.soft_bytes, backed);
    const uint64_t stride = std::clamp(backed / 4, 4 * kMiB, 256 * kMiB);
    const uint64_t step = std::min(stride, std::max(to_soft, limits_.capacity_bytes / 256));
    const uint64_t size =
        std::min(std::max(wanted_bytes, step / owner_.volumes_.size()), limit - backed);
    lock_.unlock();
    const bool grew = GrowVolume(inventory_, *owner_.volumes_[volume], volume, size);
    lock_.lock();
    if (!grew) at_floor_ |= uint64_t{1} << volume;
    return grew;
  }

  /// Evicts `batch_bytes`, because storage has run out before the capacity has.
  bool EvictFor(const WriteOp& op, uint64_t size, uint64_t batch_bytes) {
    // Emptying the tier is no use to a block that is larger than all of it.
    if (size >= inventory_.BackedBytes()) return false;
    const uint64_t enough = inventory_.FreeBytes() + batch_bytes;
    bool evicted = false;
    while (inventory_.FreeBytes() < enough && Evict(op)) evicted = true;
    return evicted;
  }

  Reserver& owner_;
  Inventory& inventory_;
  const Limits& limits_;
  Shares& shares_;
  const std::span<WriteOp* const> ops_;
  const bool spills_;
  uint64_t usable_;
  std::unique_lock<std::mutex> lock_;
  const bool others_at_work_;
  bool blocked_by_others_;
  uint64_t at_floor_ = 0;
  std::vector<WriteOp*> admitted_;
  WriteOp* stuck_ = nullptr;
  Slot growing_ = kNoSlot;
  bool orphan_ = false;
  size_t drained_ = 0;
};

void Reserver::Remember(Digest end) {
  if (std::ranges::count(refused_, end) > 0) return;
  refused_[next_refused_++ % refused_.size()] = end;
}

bool Reserver::Reserve(std::span<WriteOp* const> ops, bool spills) {
  Batch batch(*this, ops, spills);
  batch.Run();
  return batch.HasDepartures();
}

}  // namespace kvtier
