#include "tier/extent_tier.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/stage_timer.h"
#include "tier/admission.h"
#include "tier/disk_path.h"
#include "tier/inventory.h"
#include "tier/keeper.h"
#include "tier/memory_path.h"
#include "tier/reserver.h"
#include "tier/tier_counters.h"

namespace kvtier {
namespace {

/// As many lookups as overlap their cache misses well, and no more than others should wait for.
constexpr size_t kProbesPerLock = 128;
/// Making room for this many takes about as long as waking the workers that will copy them.
constexpr size_t kRousingBlocks = 32;

Mapping HeaderArena(uint64_t size_bytes, const Device& payloads) {
  if (payloads.Share().empty()) return Mapping(size_bytes);
  auto shareable = Mapping::Shareable(size_bytes);
  return shareable ? *std::move(shareable) : Mapping(size_bytes);
}

/// Whole drives have no page cache and a fixed size, of which headers and padding need a share.
TierConfig FittedTo(const Volumes& volumes, TierConfig config) {
  if (!volumes.front()->label) return config;
  uint64_t bytes = 0;
  for (const auto& volume : volumes) bytes += volume->label->addresses().size;
  config.capacity_bytes = std::min(config.capacity_bytes.value_or(UINT64_MAX), bytes / 33 * 32);
  config.page_cache = false;
  return config;
}

class ExtentTier final : public Tier {
 public:
  explicit ExtentTier(ExtentTierOptions options)
      : config_(FittedTo(options.volumes, std::move(options.config))),
        volumes_(std::move(options.volumes)),
        workers_(std::move(options.workers)),
        page_cache_(options.page_cache && !volumes_.front()->label),
        memory_{volumes_.front()->device->memory(), nullptr, volumes_.front()->device->gpu()},
        inventory_(Limits::For(config_), volumes_.size(), options.policy,
                   SharesOf(config_, options.quotas), std::move(options.grace)),
        reserver_(inventory_, volumes_),
        recovery_(inventory_, memory_.payloads == nullptr ? volumes_.size() : 0,
                  std::move(options.is_current)) {
    if (config_.write_budget_tb_per_day)
      admission_.emplace(inventory_, *config_.write_budget_tb_per_day, std::move(options.clock));
    if (memory_.payloads != nullptr) {
      header_arena_ = HeaderArena(inventory_.limits().heap_bytes, *volumes_.front()->device);
      memory_.headers = header_arena_.data();
      return;
    }
    for (size_t i = 0; i < volumes_.size(); ++i) {
      if (!volumes_[i]->label) continue;
      ExtentAllocator& unbacked = inventory_.space(i).unbacked = {};
      unbacked.Free(volumes_[i]->label->addresses());
    }
    disk_ = std::make_unique<DiskPath>(volumes_, config_, page_cache_, workers_->threads(),
                                       options.stall);
    for (size_t i = 0; i < volumes_.size(); ++i) {
      keepers_.push_back(std::make_unique<Keeper>(inventory_, recovery_, volumes_, i));
    }
  }

  [[nodiscard]] bool persistent() const override { return memory_.payloads == nullptr; }
  [[nodiscard]] Gpu* gpu() const override { return memory_.gpu; }
  [[nodiscard]] bool usable() const override { return Serving() != 0; }
  void SetDisabled(bool disabled) override { disabled_ = disabled; }
  [[nodiscard]] bool disabled() const override { return disabled_; }
  bool AwaitRecovery(Deadline deadline) override { return recovery_.Await(deadline); }

  void Anticipate(std::span<const Digest> digests) override {
    for (const Digest& digest : digests) inventory_.table().Anticipate(digest);
  }

  void Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe) override {
    if (admission_ && probe != Probe::kPeek) admission_->NoteUses(digests);
    ForEachListed(
        digests, Serving(),
        [&](size_t i, Slot) {
          const bool known = std::exchange(found[i], 1) != 0;
          return probe == Probe::kUseAll || (probe == Probe::kUse && !known);
        },
        probe == Probe::kUse);
  }

  void Measure(std::span<const Digest> digests, std::span<uint64_t> sizes) override {
    ForEachListed(digests, Serving(), [&](size_t i, Slot slot) {
      if (sizes[i] == 0) sizes[i] = inventory_.table()[slot].size();
      return true;
    });
  }

  void Pin(std::span<const Digest> digests, std::span<Lease* const> leases) override {
    if (admission_) admission_->NoteUses(digests);
    size_t pinned = 0;
    ForEachListed(digests, Serving(), [&](size_t i, Slot slot) {
      inventory_.Pin(slot, *leases[i]);
      if (disk_) leases[i]->parent = inventory_.chains().ParentOf(slot);
      ++pinned;
      return true;
    });
    counters_.misses.Add(digests.size() - pinned);
  }

  void PinQuietly(std::span<const Digest> digests, std::span<Lease* const> leases) override {
    ForEachListed(digests, Serving(), [&](size_t i, Slot slot) {
      inventory_.Pin(slot, *leases[i]);
      return false;
    });
  }

  void Read(std::span<ReadOp* const> ops, Deadline deadline) override {
    if (const auto batch = counters_.Reading(ops.size()); disk_) {
      disk_->Read(ops, deadline);
    } else {
      ReadFromMemory(memory_, ops, *workers_);
    }
    uint64_t hits = 0;
    uint64_t bytes = 0;
    for (const ReadOp* op : ops) {
      if (op->status != Status::kOk) continue;
      ++hits;
      bytes += op->ranged ? BytesIn(op->into, {0, op->block.size}) : op->block.size;
    }
    if (!ops.empty() && ops.front()->block.scope != nullptr) {
      counters_.hits.Add(hits);
      counters_.read_bytes.Add(bytes);
      counters_.misses.Add(ops.size() - hits);
    }
    if (disk_ || hits < ops.size()) NoteReads(ops);
  }

  void Release(std::span<Lease* const> leases) override {
    if (std::ranges::none_of(leases, [](const Lease* lease) { return bool(*lease); })) return;
    const StageTimer stage(Stage::kIndex);
    const auto lock = inventory_.Lock();
    for (Lease* lease : leases) {
      if (*lease) inventory_.Unpin(lease->slot, lease->lent);
      *lease = {};
    }
    // Only now can the blocks that took it past its watermark depart.
    if (Outlet* outlet = outlet_; outlet != nullptr && inventory_.must_sink()) outlet->Wake();
  }

  void FindOrphans(const Finder& find) override {
    auto lock = inventory_.Lock();
    inventory_.chains().FindOrphans(lock, find);
  }

  void Reserve(std::span<WriteOp* const> ops) override {
    const StageTimer stage(Stage::kIndex);
    if (!disk_ && ops.size() >= kRousingBlocks && !ops.front()->sealed) workers_->Rouse();
    if (const bool off = disabled_; off || !recovery_.done()) {
      for (WriteOp* op : ops) op->state = off ? WriteState::kNoRoom : WriteState::kBusy;
      return;
    }
    std::vector<WriteOp*> admitted;
    if (admission_) ops = admitted = admission_->Admit(ops);
    Outlet* outlet = outlet_;
    if (reserver_.Reserve(ops, outlet != nullptr && outlet->open()) && outlet != nullptr)
      outlet->Wake();
    if (admission_) admission_->Settle(ops);
  }

  void SpillTo(Outlet* outlet) override {
    const auto lock = inventory_.Lock();  // A view may be released while its pool is closing.
    outlet_ = outlet;
  }

  std::vector<Departure> TakeDepartures(uint64_t max_bytes) override {
    const bool sink = outlet_.load()->open();
    const auto lock = inventory_.Lock();
    return inventory_.TakeDepartures(max_bytes, sink);
  }

  void EndDepartures(std::span<const Departure> blocks) override {
    const auto lock = inventory_.Lock();
    inventory_.EndDepartures(blocks);
  }

  void Write(std::span<WriteOp* const> ops, Deadline deadline) override {
    std::vector<WriteOp*> reserved;
    reserved.reserve(ops.size());
    std::ranges::copy_if(ops, std::back_inserter(reserved),
                         [](const WriteOp* op) { return op->state == WriteState::kReserved; });
    const auto batch = counters_.Writing(reserved.size());
    if (!disk_) return WriteToMemory(memory_, reserved, *workers_);
    disk_->Write(reserved, deadline);
    io_errors_.Add(std::ranges::count(reserved, WriteState::kFailed, &WriteOp::state));
  }

  void Commit(std::span<WriteOp* const> ops) override {
    const StageTimer stage(Stage::kIndex);
    uint64_t stored = 0;
    uint64_t bytes = 0;
    const auto lock = inventory_.Lock();
    BlockTable& table = inventory_.table();
    for (const WriteOp* op : ops) {
      table.Prefetch(op->digest);
      if (op->state == WriteState::kWritten)
        inventory_.policy().Anticipate(inventory_.TenantOf(op->lease.slot), op->digest.low);
    }

    for (WriteOp* op : ops) {
      if (op->state != WriteState::kWritten) continue;
      Lease& lease = op->lease;
      if (const Slot winner = table.Find(op->digest); winner != kNoSlot) {
        inventory_.Unpin(lease.slot, std::exchange(lease.lent, false));
        inventory_.Pin(winner, lease);
        op->state = WriteState::kExists;
        continue;
      }
      inventory_.Commit(lease.slot, op->parent);
      op->state = WriteState::kStored;
      ++stored;
      bytes += lease.size;
    }
    counters_.writes.Add(stored);
    counters_.written_bytes.Add(bytes);
  }

  void ReportTo(Journal* journal) override {
    const auto lock = inventory_.Lock();
    inventory_.ReportTo(journal);
  }

  Slot Scan(Slot next, std::vector<Departure>& blocks) override {
    const auto lock = inventory_.Lock();
    return inventory_.Scan(next, blocks);
  }

  void Unlist(std::span<const Digest> digests, std::span<Lease* const> leases) override {
    ForEachListed(digests, UINT64_MAX, [&](size_t i, Slot slot) {
      if (inventory_.table()[slot].listed != 0) {  // A batch may name a key twice.
        inventory_.Pin(slot, *leases[i]);
        inventory_.Unlist(slot);
      }
      return false;
    });
    const auto lock = inventory_.Lock();
    inventory_.chains().Suspect(digests);
  }

  void CancelStaleCopies(std::span<WriteOp* const> copies) override {
    const auto lock = inventory_.Lock();
    for (WriteOp* copy : copies) {
      if (inventory_.table()[copy->source->slot].listed == 0) copy->state = WriteState::kCancelled;
    }
  }

  Result<> Destroy(std::span<Lease* const> leases, Deadline deadline) override {
    std::vector<Lease*> held;
    std::ranges::copy_if(leases, std::back_inserter(held),
                         [](const Lease* lease) { return bool(*lease); });
    if (!disk_ || held.empty()) return {};
    Result<> marked = disk_->MarkRemoved(held, deadline);
    for (const Lease* lease : held) keepers_[lease->location.volume]->NoteWrite();
    return marked;
  }

  void Bury(std::span<const Digest> digests) override {
    for (const auto& keeper : keepers_) {
      keeper->tombstones().Add(digests);
      keeper->RequestMark();
    }
  }

  void DropScope(ScopeStamp stamp) override {
    for (const auto& keeper : keepers_) {
      if (recovery_.IsCurrent(stamp)) keeper->tombstones().AddScope(stamp.id);
    }
    auto lock = inventory_.Lock();
    inventory_.UnlistIf(lock, [&](Slot slot) { return inventory_.StampOf(slot) == stamp; });
    for (const auto& keeper : keepers_) {
      keeper->RequestTrim();
      keeper->RequestMark();
    }
  }

  [[nodiscard]] size_t stalled_devices() const override {
    return std::ranges::count_if(volumes_,
                                 [](const auto& volume) { return volume->breaker.stalled(); });
  }

  Result<> Sync(SyncScope scope, Deadline deadline) override {
    std::vector<std::pair<Keeper*, uint64_t>> requests;
    for (const auto& keeper : keepers_) {
      if (scope == SyncScope::kWrites && !keeper->HasUnsyncedBlocks()) continue;
      requests.emplace_back(keeper.get(), keeper->RequestSync());
    }
    Result<> outcome;
    for (const auto& [keeper, request] : requests) {
      if (auto synced = keeper->AwaitSync(request, deadline); !synced) outcome = synced;
    }
    return outcome;
  }

  [[nodiscard]] uint64_t lost_syncs() const override {
    uint64_t count = 0;
    for (const auto& volume : volumes_) count += volume->lost_syncs.value();
    return count;
  }

  void Map(const Lease& lease, std::vector<Piece>& pieces) const override {
    MapBlock(memory_, lease, pieces);
  }

  [[nodiscard]] std::span<const std::byte> HeaderOf(const Lease& lease) const override {
    return HeaderIn(memory_, lease);
  }

  void Lend(Lease& lease) override {
    const auto lock = inventory_.Lock();
    inventory_.Lend();
    lease.lent = true;
  }

  TierLayout Share(std::vector<int>& descriptors) const override {
    TierLayout layout{.type = config_.type,
                      .size_bytes = inventory_.limits().hard_bytes,
                      .page_cache = page_cache_,
                      .shares_through_cache = config_.page_cache,
                      .io_engine = config_.io_engine,
                      .queue_depth = config_.queue_depth};
    if (!disk_ && header_arena_.descriptor() < 0) return layout;
    std::vector<int> all;
    for (const auto& volume : volumes_) {
      const std::vector<int> own = volume->device->Share();
      if (own.empty()) return layout;
      layout.descriptor_counts.push_back(static_cast<uint8_t>(own.size()));
      std::ranges::copy(own, std::back_inserter(all));
    }
    if (!disk_) all.push_back(header_arena_.descriptor());
    std::ranges::copy(all, std::back_inserter(descriptors));
    return layout;
  }

  void CountHits(std::span<Lease* const> leases, uint64_t bytes, uint64_t device_reads) override {
    counters_.hits.Add(leases.size());
    counters_.read_bytes.Add(bytes);
    port_reads_.Add(device_reads);
    if (!disk_) return;
    const auto lock = inventory_.Lock();
    for (const Lease* lease : leases) inventory_.table()[lease->slot].seen = 1;
  }

  std::vector<ScopeUse> Census() override {
    std::vector<ScopeUse> all;
    auto lock = inventory_.Lock();
    inventory_.UnlistIf(lock, [&](Slot slot) {
      const Entry& entry = inventory_.table()[slot];
      if (entry.scope >= all.size()) all.resize(entry.scope + 1);
      all[entry.scope].Add(inventory_.StampOf(slot), entry.digest, entry.size());
      return false;
    });
    std::erase_if(all, [](const ScopeUse& use) { return use.blocks == 0; });
    return all;
  }

  void CountPortTime(IoKind kind, uint64_t nanoseconds) override {
    (kind == IoKind::kRead ? counters_.read_latency : counters_.write_latency).Record(nanoseconds);
  }

  std::vector<TenantTierStats> TenantStats() override {
    const auto lock = inventory_.Lock();
    std::vector<TenantTierStats> all(inventory_.shares().size());
    for (size_t i = 0; i < all.size(); ++i)
      all[i] = inventory_.shares().stats(static_cast<Tenant>(i));
    return all;
  }

  TierStats Stats() override {
    TierStats stats{.name = config_.name,
                    .type = config_.type,
                    .state = recovery_.done() ? "ready" : "recovering",
                    .access = volumes_.front()->device->Describe(),
                    .capacity_bytes = config_.capacity_bytes.value_or(0),
                    .io_errors = io_errors_.value() + lost_syncs(),
                    .recovered = recovery_.recovered()};
    counters_.FillStats(stats);
    for (const auto& volume : volumes_) {
      if (!volume->breaker.open()) continue;
      ++stats.open_breakers;
      stats.state = "degraded";
      stats.reason = volume->breaker.Reason();
    }
    if (disk_) {
      const TransferEngine& engine = disk_->engine();
      stats.access.insert(0, engine.uses_io_uring() ? "io_uring, " : "threads, ");
      stats.device_reads = engine.requests(IoKind::kRead) + port_reads_.value();
      stats.device_writes = engine.requests(IoKind::kWrite);
      stats.device_written_bytes = engine.written_bytes();
    }
    const auto lock = inventory_.Lock();
    inventory_.FillStats(stats);
    if (admission_) admission_->FillStats(stats);
    return stats;
  }

 private:
  /// A bit for each volume whose blocks can be found.
  [[nodiscard]] uint64_t Serving() const { return disabled_ ? 0 : UsableMask(volumes_); }

  /// Calls `visit`, under the lock, with the index and slot of each block that is on one of the
  /// `volumes`. It returns whether the block counts as used.
  template <typename Visit>
  void ForEachListed(std::span<const Digest> digests, uint64_t volumes, Visit visit,
                     bool with_grace = false) {
    const StageTimer stage(Stage::kIndex);
    const bool all_volumes = std::cmp_greater_equal(std::countr_one(volumes), volumes_.size());
    std::array<Slot, kProbesPerLock> slots;  // NOLINT(*-member-init): FindAll fills it.
    for (size_t first = 0; first < digests.size(); first += kProbesPerLock) {
      const size_t count = std::min(kProbesPerLock, digests.size() - first);
      const auto lock = inventory_.Lock();
      inventory_.table().FindAll(digests.subspan(first, count), slots);
      size_t used = 0;
      for (size_t i = 0; i < count; ++i) {
        const Slot slot = slots[i];
        if (slot == kNoSlot) continue;
        if (!all_volumes && !HasBit(volumes, inventory_.table()[slot].volume)) continue;
        if (visit(first + i, slot)) slots[used++] = slot;
      }
      inventory_.policy().Use({slots.data(), used});
      if (with_grace) inventory_.grace().Grant({slots.data(), used});
    }
  }

  /// Drops the blocks that could not be read, so that the next lookup misses too.
  void NoteReads(std::span<ReadOp* const> ops) {
    uint64_t corrupt = 0;
    uint64_t unreadable = 0;
    auto lock = inventory_.Lock();
    for (ReadOp* op : ops) {
      Entry& entry = inventory_.table()[op->lease.slot];
      if (op->status == Status::kOk) entry.seen = 1;
      if (op->status == Status::kOk || op->status == Status::kTimeout ||
          op->status == Status::kRejected)
        continue;
      if (entry.listed == 0) {  // It was removed during the read.
        op->status = Status::kMiss;
        continue;
      }
      corrupt += op->status == Status::kCorrupt ? 1 : 0;
      unreadable += op->status == Status::kIoError ? 1 : 0;
      inventory_.Unlist(op->lease.slot);
    }
    lock.unlock();
    counters_.corrupt.Add(corrupt);
    io_errors_.Add(unreadable);
    if (corrupt + unreadable > 0) {
      Warn("tier \"{}\" dropped {} corrupt and {} unreadable blocks", config_.name, corrupt,
           unreadable);
    }
  }

  const TierConfig config_;
  const Volumes volumes_;
  const std::shared_ptr<WorkerPool> workers_;
  const bool page_cache_;
  Mapping header_arena_;
  TierMemory memory_;
  Inventory inventory_;
  Reserver reserver_;
  std::optional<Admission> admission_;
  Recovery recovery_;
  std::unique_ptr<DiskPath> disk_;
  std::vector<std::unique_ptr<Keeper>> keepers_;
  std::atomic<Outlet*> outlet_ = nullptr;
  std::atomic<bool> disabled_ = false;

  TierCounters counters_;
  Counter io_errors_;
  Counter port_reads_;
};

}  // namespace

std::unique_ptr<Tier> MakeExtentTier(ExtentTierOptions options) {
  return std::make_unique<ExtentTier>(std::move(options));
}

}  // namespace kvtier
