#include "tier/inventory.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "tier/journal.h"

namespace kvtier {
namespace {

constexpr uint64_t kMaxBlocks = uint64_t{1} << 31;
constexpr uint64_t kHeaderUnitBytes = 16;
constexpr uint64_t kEvictionLookahead = 16;
constexpr Slot kSlotsPerSlice = 16384;
/// An entry with its share of the index, the policy and the allocator's rounding.
constexpr uint64_t kEntryBytes = 128;

uint64_t Share(uint64_t bytes, double share) {
  return share >= 1 ? bytes : static_cast<uint64_t>(static_cast<double>(bytes) * share);
}

}  // namespace

Limits Limits::For(const TierConfig& config) {
  const bool on_disk = IsDisk(config.type);
  const uint64_t capacity = std::min(config.capacity_bytes.value_or(UINT64_MAX), kAddressLimit / 2);
  const uint64_t slack = on_disk ? std::max(capacity / 2, 64 * kMiB) : capacity / 100 + kMiB;
  const bool sinks = config.placement.offload_trigger == OffloadTrigger::kWatermark;
  const uint64_t high = Share(capacity, config.high_watermark);
  const uint64_t low = Share(capacity, config.low_watermark);
  return {.on_disk = on_disk,
          .unit_bytes = on_disk ? kPageBytes : 128,
          .capacity_bytes = capacity,
          .high_bytes = sinks ? capacity : high,
          .low_bytes = sinks ? capacity : low,
          .sink_from_bytes = sinks ? high : UINT64_MAX,
          .sink_to_bytes = sinks ? low : UINT64_MAX,
          .soft_bytes = RoundUp(capacity + capacity / (on_disk ? 32 : 200), kPageBytes),
          .hard_bytes = RoundUp(capacity + slack, kPageBytes),
          .heap_bytes = capacity / 4 + 16 * kMiB,
          .min_free_bytes = on_disk ? config.min_free_bytes : 0,
          .stripe_bytes = config.stripe_kb * kKiB};
}

Shares SharesOf(const TierConfig& config, const std::vector<Quota>& quotas) {
  if (!config.capacity_bytes) return {quotas, std::nullopt, 0};
  const Limits limits = Limits::For(config);
  return {quotas, limits.high_bytes, limits.low_bytes};
}

void Space::ReleasePages(Extent pages) {
  const auto shared = page_sharers.find(pages.offset);
  if (shared == page_sharers.end()) {
    free.Free(pages);
  } else if (--shared->second == 0) {
    page_sharers.erase(shared);
  }
}

Inventory::Inventory(const Limits& limits, size_t volumes, const PolicyFactory& policy,
                     Shares shares, Grace grace)
    : limits_(limits),
      shares_(std::move(shares)),
      grace_(std::move(grace)),
      graced_until_(shares_.size()),
      policy_(policy, shares_.size()),
      spaces_(volumes),
      next_sequence_(WallNanoseconds()) {
  for (Space& space : spaces_) {
    space.unbacked.Free({0, limits.on_disk ? kAddressLimit : limits.hard_bytes});
  }
}

uint64_t Inventory::HeapBytes(uint32_t header_bytes) const {
  return limits_.on_disk ? 0 : header_bytes + kEntryBytes;
}

void Inventory::Charge(uint64_t size, uint32_t header_bytes) {
  used_bytes_ += size;
  heap_bytes_ += HeapBytes(header_bytes);
}

void Inventory::Refund(uint64_t size, uint32_t header_bytes) {
  used_bytes_ -= size;
  heap_bytes_ -= HeapBytes(header_bytes);
}

bool Inventory::Fits(uint64_t size, uint32_t header_bytes, uint64_t payload_limit) const {
  return used_bytes_ + size <= payload_limit && table_.listed() < kMaxBlocks &&
         heap_bytes_ + HeapBytes(header_bytes) <= limits_.heap_bytes;
}

uint64_t Inventory::CostOf(uint64_t size, uint32_t header_bytes) const {
  const uint64_t padded = RoundUp(size, limits_.unit_bytes);
  // The inverses of what Limits::For() allows on top of the capacity. On disk, a block that is
  // written alone, or outlives its batch, has whole pages for its header.
  return limits_.on_disk ? std::max(size, (padded + RoundUp(header_bytes, kPageBytes)) * 2 / 3)
                         : std::max(padded, 4 * HeapBytes(header_bytes));
}

bool Inventory::PlaceHeader(Location& location) {
  const uint64_t size = RoundUp(location.header_bytes, kHeaderUnitBytes);
  Extents taken;
  // The arena grows only when no hole will do, since each page of it that is touched stays in RAM.
  while (!header_arena_.Allocate(size, size, 1, taken)) {
    const uint64_t step = std::min(64 * kKiB, limits_.heap_bytes - header_arena_bytes_);
    if (step == 0) return false;
    header_arena_.Free({header_arena_bytes_, step});
    header_arena_bytes_ += step;
  }
  location.header_at = taken.all().front().offset;
  return true;
}

uint32_t Inventory::NumberOf(ScopeStamp stamp) {
  if (stamps_.empty() || stamps_[last_stamp_] != stamp) {
    const auto [found, added] = stamp_numbers_.try_emplace(stamp, stamps_.size());
    if (added) {
      stamps_.push_back(stamp);
      stamp_tenants_.push_back(shares_.TenantOf(stamp.id));
    }
    last_stamp_ = found->second;
  }
  return last_stamp_;
}

Slot Inventory::Create(Digest digest, ScopeStamp stamp, uint64_t size, uint64_t write_id,
                       const Location& location) {
  const auto extents = location.extents.all();
  const Slot slot = table_.Create();
  if (extents.size() > 1) split_.emplace(slot, location.extents);
  table_[slot] = {.digest = digest,
                  .offset = extents.front().offset,
                  .volume = location.volume,
                  .split = extents.size() > 1 ? 1U : 0U,
                  .write_id = write_id,
                  .sequence = location.sequence,
                  .header_at = location.header_at,
                  .header_bytes = location.header_bytes,
                  .size_less_one = static_cast<uint32_t>(size - 1),
                  .pins = 1,
                  .scope = NumberOf(stamp)};
  grace_.Forget(slot);
  shares_.Charge(TenantOf(slot), CostOf(size, location.header_bytes));
  shares_.stats(TenantOf(slot)).used_bytes += size;
  ++pins_;
  if (uncommitted_++ == 0) oldest_open_ = location.sequence;
  pinned_bytes_ += size;
  return slot;
}

uint64_t Inventory::NextSequence() {
  first_sequence_ = std::min(first_sequence_, next_sequence_);
  return next_sequence_++;
}

void Inventory::Commit(Slot slot, Digest parent) {
  table_.List(slot);
  Entry& entry = table_[slot];
  entry.committed = entry.seen = 1;
  if (journal_ != nullptr) journal_->Note(entry.digest);
  --uncommitted_;
  ++spaces_[entry.volume].commits;
  if (limits_.on_disk) spaces_[entry.volume].added.emplace_back(slot, entry.sequence);
  const Tenant tenant = TenantOf(slot);
  ++shares_.stats(tenant).blocks;
  graced_until_[tenant] = {};
  chains_.Join(slot, parent, tenant, entry.size());
}

void Inventory::Restore(Slot slot) {
  table_.List(slot);
  Entry& entry = table_[slot];
  entry.committed = entry.in_manifest = 1;
  if (journal_ != nullptr) journal_->Note(entry.digest);
  ++shares_.stats(TenantOf(slot)).blocks;
  --uncommitted_;
  next_sequence_ = std::max(next_sequence_, entry.sequence + 1);
  Unpin(slot);
}

void Inventory::Unlist(Slot slot) {
  const Entry& entry = table_[slot];
  if (entry.in_manifest != 0) spaces_[entry.volume].erased.push_back(entry.sequence);
  --shares_.stats(TenantOf(slot)).blocks;
  table_.Unlist(slot);
  if (journal_ != nullptr) journal_->Note(entry.digest);
  if (entry.departing != 0) {
    departing_bytes_ -= entry.size();
  } else {
    chains_.Leave(slot);
  }
  if (entry.pins == 0) Free(slot);
}

/// Spares the blocks whose grace ends after `now`.
Slot Inventory::VictimOf(Tenant tenant, Slot growing, TimePoint now, bool childless,
                         bool& met_pins) {
  // Finding that nothing can go takes a walk over every block, so it is not repeated.
  if (now < graced_until_[tenant]) return kNoSlot;
  struct {
    TimePoint now;
    TimePoint first_end = TimePoint::max();
    bool pins = false;
    bool childless = false;
  } met{.now = now, .childless = childless};
  const Slot victim = policy_.Victim(tenant, growing, [this, &met](Slot slot) {
    if (table_[slot].pins > 0) return met.pins = true;
    if (table_[slot].ghost != 0 || (met.childless && policy_.HoldsChildren(slot))) return true;
    if (grace_.End(slot) <= met.now) return false;
    met.first_end = std::min(met.first_end, grace_.End(slot));
    return true;
  });
  met_pins |= met.pins;
  const bool only_grace = !met.pins && (growing == kNoSlot || grace_.End(growing) > now);
  if (victim == kNoSlot && only_grace && met.first_end != TimePoint::max()) {
    graced_until_[tenant] =
        growing == kNoSlot ? met.first_end : std::min(met.first_end, grace_.End(growing));
  }
  return victim;
}

Slot Inventory::ChooseVictim(const Need& need, bool childless, bool& met_pins) {
  for (const Tenant donor : shares_.Donors(need.tenant, need.cost)) {
    const bool own = donor == need.tenant;
    const bool entitled = need.tenant && shares_.Excess(*need.tenant, need.cost) <= 0;
    if (need.draining && own && entitled && shares_.size() > 1) continue;
    // Grace yields to the free-space floor, and to a tenant that is taking back its own share.
    const bool graced = need.tenant && (own || !entitled || need.draining);
    const Slot victim = VictimOf(donor, need.growing, graced ? grace_.now() : TimePoint::max(),
                                 childless, met_pins);
    if (victim != kNoSlot) return victim;
  }
  return kNoSlot;
}

bool Inventory::DepartOne(const Need& need, bool& met_pins) {
  // One with children would be a ghost, and could be destroyed, while it is still listed.
  const Slot slot = ChooseVictim(need, true, met_pins);
  if (slot == kNoSlot) return false;
  Entry& entry = table_[slot];
  departures_.push_back({entry.digest, StampOf(slot), entry.size(), entry.sequence});
  chains_.NoteEviction(slot);
  chains_.Leave(slot);
  entry.departing = 1;
  entry.linked = 0;
  departing_bytes_ += entry.size();
  // At once, or its tenant would seem to have more to give.
  shares_.Refund(TenantOf(slot), CostOf(entry.size(), entry.header_bytes));
  return true;
}

std::vector<Departure> Inventory::TakeDepartures(uint64_t max_bytes, bool sink) {
  const auto staying = [&] { return used_bytes_ - departing_bytes_; };
  sinking_ = sink && staying() > (sinking_ ? limits_.sink_to_bytes : limits_.sink_from_bytes);
  for (bool met_pins = false; sinking_ && departing_bytes_ < max_bytes &&
                              departures_.size() < kSlotsPerSlice && DepartOne({}, met_pins);) {
    sinking_ = staying() > limits_.sink_to_bytes;
  }
  std::vector<Departure> taken;
  for (uint64_t bytes = 0; !departures_.empty() && bytes < max_bytes; departures_.pop_front())
    bytes += taken.emplace_back(departures_.front()).size;
  return taken;
}

void Inventory::EndDepartures(std::span<const Departure> blocks) {
  for (const Departure& block : blocks) {
    const Slot slot = table_.Find(block.digest);
    if (slot == kNoSlot || table_[slot].sequence != block.sequence) continue;
    ++shares_.stats(TenantOf(slot)).evictions;
    Unlist(slot);
    ++evictions_;
  }
}

bool Inventory::EvictOne(const Need& need, bool& met_pins) {
  const Slot victim = ChooseVictim(need, false, met_pins);
  if (victim == kNoSlot) return false;
  const Tenant tenant = TenantOf(victim);
  // The next victims are likely to be its ancestors, whose buckets are all over the index.
  if (evictions_ % kEvictionLookahead == 0) {
    Slot ahead = victim;
    for (uint64_t i = 0; i < kEvictionLookahead && ahead != kNoSlot; ++i) {
      table_.Prefetch(table_[ahead].digest);
      policy_.Anticipate(tenant, table_[ahead].digest.low);
      ahead = policy_.Parent(ahead);
    }
  }
  ++shares_.stats(tenant).evictions;
  chains_.NoteEviction(victim);
  Unlist(victim);
  ++evictions_;
  return true;
}

uint64_t Inventory::UnlistIf(std::unique_lock<std::mutex>& lock,
                             const std::function<bool(Slot)>& match) {
  uint64_t count = 0;
  for (Slot slot = 1; slot < table_.slot_limit(); ++slot) {
    if (table_[slot].listed != 0 && match(slot)) {
      Unlist(slot);
      ++count;
    }
    if (slot % kSlotsPerSlice == 0) LetOthersIn(lock);
  }
  return count;
}

Slot Inventory::Scan(Slot next, std::vector<Departure>& blocks) const {
  const Slot end = std::min(next + kSlotsPerSlice, table_.slot_limit());
  for (Slot slot = next; slot < end; ++slot) {
    const Entry& entry = table_[slot];
    if (entry.listed != 0) blocks.push_back({entry.digest, StampOf(slot), entry.size()});
  }
  return end == table_.slot_limit() ? kNoSlot : end;
}

void Inventory::Pin(Slot slot, Lease& lease) {
  Entry& entry = table_[slot];
  if (entry.pins++ == 0) pinned_bytes_ += entry.size();
  ++pins_;
  lease.slot = slot;
  lease.size = entry.size();
  lease.write_id = entry.write_id;
  Locate(slot, lease.location);
}

void Inventory::Unpin(Slot slot, bool lent) {
  Entry& entry = table_[slot];
  --pins_;
  if (lent) --lent_;
  if (--entry.pins > 0) return;
  pinned_bytes_ -= entry.size();
  if (entry.listed == 0) Free(slot);
}

void Inventory::Locate(Slot slot, Location& location) const {
  const Entry& entry = table_[slot];
  location.extents = entry.split != 0
                         ? split_.at(slot)
                         : Extents(Extent{entry.offset, RoundUp(entry.size(), limits_.unit_bytes)});
  location.header_at = entry.header_at;
  location.header_bytes = entry.header_bytes;
  location.volume = entry.volume;
  location.seen = entry.seen != 0;
  location.sequence = entry.sequence;
}

void Inventory::FreeExtents(const Location& location) {
  for (const Extent& extent : location.extents.all()) spaces_[location.volume].free.Free(extent);
}

void Inventory::Free(Slot slot) {
  const Entry& entry = table_[slot];
  Location location;
  Locate(slot, location);
  FreeExtents(location);
  if (limits_.on_disk) {
    spaces_[location.volume].ReleasePages(location.header_pages());
  } else {
    header_arena_.Free({location.header_at, RoundUp(location.header_bytes, kHeaderUnitBytes)});
  }
  if (entry.split != 0) split_.erase(slot);
  if (entry.committed == 0) --uncommitted_;
  Refund(entry.size(), entry.header_bytes);
  if (entry.departing == 0)
    shares_.Refund(TenantOf(slot), CostOf(entry.size(), entry.header_bytes));
  shares_.stats(TenantOf(slot)).used_bytes -= entry.size();
  if (entry.ghost == 0) table_.Destroy(slot);
}

uint64_t Inventory::BackedBytes() const {
  uint64_t bytes = 0;
  for (const Space& space : spaces_) bytes += space.backed_bytes;
  return bytes;
}

uint64_t Inventory::FreeBytes() const {
  uint64_t bytes = 0;
  for (const Space& space : spaces_) bytes += space.free.free_bytes();
  return bytes;
}

void Inventory::FillStats(TierStats& stats) const {
  constexpr uint64_t kHashNodeBytes = 40;
  stats.used_bytes = used_bytes_;
  stats.pinned_bytes = pinned_bytes_;
  stats.blocks = table_.listed();
  stats.evictions = evictions_;
  stats.footprint_bytes = heap_bytes_ + BackedBytes() - FreeBytes();
  stats.index_bytes = table_.MemoryBytes() + policy_.MemoryBytes() + grace_.MemoryBytes();
  for (const Space& space : spaces_) {
    stats.index_bytes += space.page_sharers.size() * kHashNodeBytes;
  }
}

void LetOthersIn(std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  // A mutex is not fair: without a pause, this thread would have it back before a waiter woke.
  std::this_thread::sleep_for(std::chrono::microseconds(1));
  lock.lock();
}

}  // namespace kvtier
