#include "tier/keeper.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/thread.h"
#include "tier/resize.h"

namespace kvtier {
namespace {

constexpr auto kIdlePeriod = std::chrono::milliseconds(100);
/// While blocks arrive, so that a flush finds few rows left to write.
constexpr auto kBusyPeriod = std::chrono::milliseconds(20);
constexpr size_t kRowsPerSlice = 2048;

}  // namespace

Keeper::Keeper(Inventory& inventory, Recovery& recovery, const Volumes& volumes, size_t index)
    : inventory_(inventory),
      recovery_(recovery),
      volume_(*volumes[index]),
      index_(index),
      volume_count_(volumes.size()),
      tombstones_(volume_.manifest->folder()),
      thread_(StartThread("kvtier-keeper", [this] { Run(); })) {}

Keeper::~Keeper() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  wanted_.notify_one();
}

bool Keeper::HasUnsyncedBlocks() {
  const auto lock = inventory_.Lock();
  const Space& space = inventory_.space(index_);
  return space.commits > space.settled_commits;
}

uint64_t Keeper::RequestSync() {
  const std::scoped_lock lock(mutex_);
  wanted_.notify_one();
  return ++syncs_wanted_;
}

Result<> Keeper::AwaitSync(uint64_t request, Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (!served_.wait_until(lock, deadline, [&] { return syncs_served_ >= request; })) {
    return Fail(ErrorCode::kTimeout, "{} did not sync in time", volume_.name);
  }
  return last_sync_;
}

void Keeper::Run() {
  if (volume_.label) tombstones_.AddLabelMark(volume_.label->mark());
  Load();
  TimePoint next = Now();
  while (!stopping_) {
    Survive("syncing a disk tier", [&] { ServeSync(); });
    if (Now() >= next) {
      Survive("tending a disk tier", [&] { Tend(); });
      next = Now() + (std::exchange(busy_, false) ? kBusyPeriod : kIdlePeriod);
    }
    std::unique_lock lock(mutex_);
    wanted_.wait_until(lock, next, [&] { return stopping_ || syncs_wanted_ > syncs_served_; });
  }
}

void Keeper::Load() {
  while (!stopping_) {
    std::vector<ManifestRow> rows = volume_.manifest->ReadMore();
    if (rows.empty()) {
      loading_ = false;
      recovery_.FinishVolume(index_);
      return;
    }
    recovery_.Adopt(index_, rows);
    ServeSync();
  }
}

void Keeper::Tend() {
  if (!recovery_.done()) return;
  if (!std::exchange(fitted_, true)) {
    if (const Result<> saved = SaveTombstones(); !saved) Warn("{}", saved.error().message);
    // The capacity may be smaller than it was.
    auto lock = inventory_.Lock();
    const bool evicted = inventory_.space(index_).free.free_bytes() > 0 &&
                         inventory_.BackedBytes() > inventory_.limits().soft_bytes;
    lock.unlock();
    if (evicted) {
      TrimVolume(inventory_, volume_, index_, inventory_.limits().soft_bytes / volume_count_);
    }
  }
  // A journalling filesystem shows freed space only after a commit.
  if (KeepFloor(inventory_, volume_, index_, volume_count_ == 1)) (void)SyncData();
  if (const auto updated = UpdateManifest(false); !updated) Warn("{}", updated.error().message);
}

void Keeper::ServeSync() {
  std::unique_lock lock(mutex_);
  const uint64_t request = syncs_wanted_;
  if (request == syncs_served_) return;
  lock.unlock();
  if (recovery_.done() && trim_wanted_.exchange(false)) TrimVolume(inventory_, volume_, index_, 0);
  const uint64_t mark = mark_wanted_.exchange(false) ? DrawMark() : 0;
  Result<> synced = Sync();
  if (Result<> saved = SaveTombstones(); synced) synced = std::move(saved);
  if (mark != 0 && synced) synced = volume_.label->Update(mark, std::nullopt);
  if (mark != 0 && !synced) mark_wanted_ = true;
  lock.lock();
  last_sync_ = std::move(synced);
  syncs_served_ = request;
  served_.notify_all();
}

// The files get it before the label does, and keep the label's too, in case of a crash between.
uint64_t Keeper::DrawMark() {
  const uint64_t mark = RandomId();
  volume_.manifest->SetMarks({volume_.label->mark(), mark});
  tombstones_.AddLabelMark(mark);
  unsynced_ = true;
  return mark;
}

Result<> Keeper::Sync() {
  auto lock = inventory_.Lock();
  Space& space = inventory_.space(index_);
  const uint64_t commits = space.commits;
  const uint64_t settled = inventory_.settled_sequence();
  lock.unlock();
  Result<> synced = UpdateManifest(true);
  if (!synced && volume_.manifest->damaged()) synced = UpdateManifest(true);  // With a new one.
  if (synced) {
    synced_below_ = settled;
    lock.lock();
    space.settled_commits = std::max(space.settled_commits, commits);
  } else if (volume_.breaker.open()) {
    DropUnsynced();
  }
  return synced;
}

Result<> Keeper::SaveTombstones() {
  auto lock = inventory_.Lock();
  const uint64_t next = inventory_.next_sequence();
  const uint64_t run_start = std::min(inventory_.first_sequence(), next);
  lock.unlock();
  return tombstones_.Save(run_start, next);
}

Result<> Keeper::SyncData() {
  Result<> synced = volume_.device->Sync();
  if (!synced) {
    volume_.breaker.Record(1, 1, EIO);
    DropUnsynced();
  }
  return synced;
}

// After a failed sync the kernel forgets the pages that it could not write, and the next sync
// succeeds. Left listed, their blocks would make a repeated put look durable.
void Keeper::DropUnsynced() {
  auto lock = inventory_.Lock();
  Space& space = inventory_.space(index_);
  const uint64_t commits = space.commits;
  if (commits == space.settled_commits) return;
  volume_.lost_syncs.Add();
  const uint64_t first = std::max(synced_below_, inventory_.first_sequence());
  inventory_.UnlistIf(lock, [&](Slot slot) {
    const Entry& entry = inventory_.table()[slot];
    return entry.volume == index_ && entry.sequence >= first;
  });
  space.settled_commits = commits;
}

Result<> Keeper::UpdateManifest(bool durable) {
  Manifest& manifest = *volume_.manifest;
  if (manifest.damaged() && !loading_) KVTIER_TRY(RestartManifest());
  // Changes that were refused go first and alone, so that they do not pile up here.
  if (!changes_.empty()) {
    KVTIER_TRY(manifest.Apply(changes_, false));
    changes_ = {};
  }
  CollectChanges();
  if (!changes_.empty()) unsynced_ = busy_ = true;
  if (durable ? !unsynced_.exchange(false) : changes_.empty()) return {};

  Result<> updated = durable ? SyncData() : Result<>();
  if (updated) updated = manifest.Apply(changes_, durable);
  if (updated) {
    changes_ = {};
    return {};
  }
  unsynced_ = true;
  return updated;
}

/// Replaces a damaged manifest, and queues every block for the new one.
Result<> Keeper::RestartManifest() {
  Warn("the manifest of {} is damaged; writing a new one", volume_.name);
  unsynced_ = true;
  KVTIER_TRY(volume_.manifest->Reset());
  changes_ = {};
  const auto lock = inventory_.Lock();
  Space& space = inventory_.space(index_);
  space.added.clear();
  space.erased.clear();
  const BlockTable& table = inventory_.table();
  for (Slot slot = 1; slot < table.slot_limit(); ++slot) {
    if (table[slot].listed != 0 && table[slot].volume == index_) {
      space.added.emplace_back(slot, table[slot].sequence);
    }
  }
  return {};
}

// Both lists are taken at one instant, so a block's row never reaches the manifest before the
// erasure of the block whose space it took.
void Keeper::CollectChanges() {
  auto lock = inventory_.Lock();
  Space& space = inventory_.space(index_);
  changes_.erased = std::exchange(space.erased, {});
  const auto added = std::exchange(space.added, {});
  changes_.added.reserve(added.size());
  for (size_t i = 0; i < added.size(); ++i) {
    if ((i + 1) % kRowsPerSlice == 0) LetOthersIn(lock);
    const auto [slot, sequence] = added[i];
    Entry& entry = inventory_.table()[slot];
    if (entry.listed == 0 || entry.sequence != sequence) continue;
    entry.in_manifest = 1;
    changes_.added.push_back({entry.digest, inventory_.chains().ParentOf(slot),
                              inventory_.StampOf(slot), entry.write_id, entry.size()});
    inventory_.Locate(slot, changes_.added.back().location);
  }
}

}  // namespace kvtier
