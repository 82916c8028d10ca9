#include "tier/shared/object_index.h"

#include <algorithm>
#include <utility>

#include "tier/inventory.h"

namespace kvtier {
namespace {

constexpr size_t kMaxDoubts = 65536;
constexpr auto kDamageLasts = std::chrono::seconds(30);
constexpr Slot kSlotsPerSlice = 4096;

uint64_t Ticks(TimePoint time) { return static_cast<uint64_t>(time.time_since_epoch().count()); }

}  // namespace

ObjectIndex::ObjectIndex(const PolicyFactory& policy, Shares shares, Grace grace)
    : shares_(std::move(shares)), grace_(std::move(grace)), policy_(policy, shares_.size()) {}

void ObjectIndex::Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe) {
  std::vector<Slot> slots(digests.size());
  const std::scoped_lock lock(mutex_);
  table_.FindAll(digests, slots);
  size_t used = 0;
  Slot previous = kNoSlot;
  for (size_t i = 0; i < digests.size(); ++i) {
    const Slot slot = slots[i];
    const Slot parent = std::exchange(previous, slot);
    if (slot == kNoSlot) continue;
    found[i] = 1;
    if (probe == Probe::kPeek) continue;
    // A block with no children cannot close a ring.
    if (probe == Probe::kUse && parent != kNoSlot && parent != slot &&
        policy_.Parent(slot) == kNoSlot && !policy_.HasChildren(slot)) {
      policy_.SetParent(slot, parent);
    }
    slots[used++] = slot;
  }
  policy_.Use({slots.data(), used});
  if (probe == Probe::kUse) grace_.Grant({slots.data(), used});
}

void ObjectIndex::FindOrphans(const Finder& find) {
  std::unique_lock lock(mutex_);
  chains_.FindOrphans(lock, find);
}

std::optional<Sighting> ObjectIndex::Get(Digest digest) {
  const std::scoped_lock lock(mutex_);
  const Slot slot = table_.Find(digest);
  return slot == kNoSlot ? std::nullopt : std::optional(SightingOf(slot));
}

Doubt ObjectIndex::DoubtOf(Digest digest) {
  const std::scoped_lock lock(mutex_);
  const auto doubt = doubts_.find(digest);
  if (doubt == doubts_.end()) return Doubt::kNone;
  if (!doubt->second.damaged) return Doubt::kGone;
  return Now() < doubt->second.since + kDamageLasts ? Doubt::kDamaged : Doubt::kSuspect;
}

void ObjectIndex::Add(std::span<const Sighting> sightings, TimePoint asked, bool intact) {
  const std::scoped_lock lock(mutex_);
  for (const Sighting& sighting : sightings) AddOne(sighting, asked, intact);
}

void ObjectIndex::AddOne(const Sighting& sighting, TimePoint asked, bool intact) {
  const auto& [digest, stamp] = sighting.id;
  if (const auto doubt = doubts_.find(digest); doubt != doubts_.end()) {
    if (doubt->second.since > asked || (doubt->second.damaged && !intact)) return;
    doubts_.erase(doubt);
  }
  Slot slot = table_.Find(digest);
  if (slot == kNoSlot) {
    if (table_.listed() >= kMaxBlocks) return;
    const auto [number, added] = stamp_numbers_.try_emplace(stamp, stamps_.size());
    if (added) stamps_.push_back(stamp);
    slot = table_.Create();
    table_[slot].digest = digest;
    table_[slot].scope = number->second;
    table_.List(slot);
    grace_.Forget(slot);
    chains_.Join(slot, sighting.parent, TenantOf(slot),
                 std::max<uint64_t>(sighting.stored_bytes, 1), /*found=*/!intact);
    ++shares_.stats(TenantOf(slot)).blocks;
  }
  Entry& entry = table_[slot];
  if (entry.header_at > Ticks(asked)) return;
  const uint64_t bytes = std::min(sighting.stored_bytes, kAddressLimit - 1);
  const uint64_t growth = bytes - entry.offset;  // It wraps if the object has shrunk.
  shares_.Charge(TenantOf(slot), growth);
  shares_.stats(TenantOf(slot)).used_bytes += growth;
  stored_bytes_ += growth;
  entry.offset = bytes & (kAddressLimit - 1);
  entry.sequence = sighting.modified_ns;
  entry.header_at = Ticks(asked);
  if (sighting.own_write_id != 0) entry.write_id = sighting.own_write_id;
}

void ObjectIndex::Drop(std::span<const Digest> digests, TimePoint asked, Doubt doubt) {
  const std::scoped_lock lock(mutex_);
  for (const Digest& digest : digests) {
    if (const Slot slot = table_.Find(digest); slot != kNoSlot) {
      if (table_[slot].header_at > Ticks(asked)) continue;
      Take(slot);
    }
    if (scan_start_) left_during_scan_.insert(digest);
    if (doubt == Doubt::kNone) continue;
    doubts_[digest] = {asked, doubt == Doubt::kDamaged};
    doubt_order_.emplace_back(digest, asked);
    if (doubt_order_.size() <= kMaxDoubts) continue;
    const auto oldest = doubts_.find(doubt_order_.front().first);
    if (oldest != doubts_.end() && oldest->second.since == doubt_order_.front().second)
      doubts_.erase(oldest);
    doubt_order_.pop_front();
  }
}

void ObjectIndex::BeginScan() {
  const std::scoped_lock lock(mutex_);
  scan_start_ = Now();
}

void ObjectIndex::EndScan(std::optional<std::vector<Sighting>> all) {
  if (all) {
    const TimePoint start = *scan_start_;
    std::ranges::sort(*all, {}, &Sighting::modified_ns);
    std::unique_lock lock(mutex_);
    for (size_t i = 0; i < all->size(); ++i) {
      if (!left_during_scan_.contains((*all)[i].id.digest)) AddOne((*all)[i], start, false);
      if (i % kSlotsPerSlice == kSlotsPerSlice - 1) LetOthersIn(lock);
    }
    if (!scanned_) recovered_ = all->size();
    lock.unlock();
    ForEachListed([&](Slot slot) {
      if (table_[slot].header_at < Ticks(start)) {
        Take(slot);
      } else if (table_[slot].header_at > Ticks(start)) {
        policy_.Use({&slot, 1});  // It is newer than what the scan has just put behind it.
      }
      return true;
    });
    scanned_ = true;
  }
  const std::scoped_lock lock(mutex_);
  scan_start_.reset();
  left_during_scan_ = {};
}

void ObjectIndex::ForEachListed(const std::function<bool(Slot)>& visit) {
  std::unique_lock lock(mutex_);
  for (Slot slot = 1; slot < table_.slot_limit(); ++slot) {
    if (table_[slot].listed != 0 && !visit(slot)) return;
    if (slot % kSlotsPerSlice == 0) LetOthersIn(lock);
  }
}

std::vector<Sighting> ObjectIndex::TakeIf(const std::function<bool(const Sighting&)>& match,
                                          size_t limit) {
  std::vector<Sighting> taken;
  ForEachListed([&](Slot slot) {
    if (match(SightingOf(slot))) taken.push_back(Take(slot));
    return taken.size() < limit;
  });
  return taken;
}

Slot ObjectIndex::VictimOf(Tenant tenant) {
  const TimePoint now = grace_.now();
  return policy_.Victim(tenant, kNoSlot, [&](Slot slot) {
    return table_[slot].ghost != 0 || grace_.End(slot) > now;
  });
}

std::vector<Sighting> ObjectIndex::TakeVictims(uint64_t keep_bytes, size_t limit) {
  std::vector<Sighting> victims;
  const std::scoped_lock lock(mutex_);
  const auto evict_from = [&](Tenant tenant) {
    const Slot slot = victims.size() < limit ? VictimOf(tenant) : kNoSlot;
    if (slot == kNoSlot) return false;
    ++shares_.stats(tenant).evictions;
    ++evictions_;
    chains_.NoteEviction(slot);
    victims.push_back(Take(slot));
    return true;
  };
  for (size_t i = 0; i < shares_.size(); ++i) {
    const auto tenant = static_cast<Tenant>(i);
    while (!shares_.Allows(tenant, 0) && evict_from(tenant)) {
    }
  }
  while (stored_bytes_ > keep_bytes &&
         std::ranges::any_of(shares_.Donors(std::nullopt, 0), evict_from)) {
  }
  return victims;
}

Sighting ObjectIndex::SightingOf(Slot slot) const {
  const Entry& entry = table_[slot];
  return {{entry.digest, stamps_[entry.scope]},
          entry.offset,
          entry.sequence,
          chains_.ParentOf(slot),
          entry.write_id};
}

Tenant ObjectIndex::TenantOf(Slot slot) const {
  return shares_.TenantOf(stamps_[table_[slot].scope].id);
}

Sighting ObjectIndex::Take(Slot slot) {
  const Sighting sighting = SightingOf(slot);
  const Tenant tenant = TenantOf(slot);
  shares_.Refund(tenant, sighting.stored_bytes);
  shares_.stats(tenant).used_bytes -= sighting.stored_bytes;
  --shares_.stats(tenant).blocks;
  stored_bytes_ -= sighting.stored_bytes;
  if (scan_start_) left_during_scan_.insert(sighting.id.digest);
  table_.Unlist(slot);
  chains_.Leave(slot);
  if (table_[slot].ghost == 0) table_.Destroy(slot);
  return sighting;
}

bool ObjectIndex::CouldHold(uint64_t scope_id, uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  return shares_.CouldHold(shares_.TenantOf(scope_id), bytes);
}

void ObjectIndex::FillStats(TierStats& stats) {
  const std::scoped_lock lock(mutex_);
  stats.used_bytes = stats.footprint_bytes = stored_bytes_;
  stats.index_bytes = table_.MemoryBytes() + policy_.MemoryBytes() + grace_.MemoryBytes();
  stats.blocks = table_.listed();
  stats.evictions = evictions_;
  stats.recovered = recovered_;
}

std::vector<TenantTierStats> ObjectIndex::TenantStats() {
  const std::scoped_lock lock(mutex_);
  std::vector<TenantTierStats> all(shares_.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = shares_.stats(static_cast<Tenant>(i));
  return all;
}

}  // namespace kvtier
