#include "tier/resize.h"

#include <algorithm>
#include <vector>

#include "base/log.h"

namespace kvtier {
namespace {

constexpr uint64_t kEvictionsPerSlice = 1024;
constexpr auto kResizePatience = std::chrono::milliseconds(500);

/// What growth leaves above the floor: room for the manifest, and a gap that keeps the tier from
/// growing and shrinking by turns.
uint64_t MarginBytes(uint64_t backed_bytes) {
  return 4 * kMiB + std::min(backed_bytes / 128, 256 * kMiB);
}

void Unback(Volume& volume, const std::vector<Extent>& extents) {
  for (const Extent& extent : extents) {
    if (const auto done = volume.device->Unback(extent); !done) Warn("{}", done.error().message);
  }
}

/// Frees whatever an earlier run left in space that no block claims. Needs the resize mutex.
bool DropLeftovers(Inventory& inventory, Volume& volume, size_t index) {
  if (!std::exchange(volume.has_leftovers, false)) return false;
  auto lock = inventory.Lock();
  const std::vector<Extent> runs = inventory.space(index).unbacked.Runs();
  lock.unlock();
  Unback(volume, runs);
  return true;
}

/// Returns the highest free storage to the system. Needs the resize mutex.
void GiveBack(Inventory& inventory, Volume& volume, size_t index, uint64_t size_bytes) {
  auto lock = inventory.Lock();
  Space& space = inventory.space(index);
  const std::vector<Extent> extents = space.free.TakeHighest(RoundUp(size_bytes, kPageBytes));
  for (const Extent& extent : extents) {
    space.unbacked.Free(extent);
    space.backed_bytes -= extent.size;
  }
  // A file without holes shrinks only by the unbacked run at its end.
  const std::vector<Extent> unused =
      volume.device->has_holes() ? extents : std::vector{space.unbacked.Runs().back()};
  lock.unlock();
  Unback(volume, unused);
}

void EvictByPolicy(Inventory& inventory, size_t index, uint64_t free_bytes) {
  auto lock = inventory.Lock();
  bool met_pins = false;
  for (uint64_t count = 1; inventory.space(index).free.free_bytes() < free_bytes; ++count) {
    if (!inventory.EvictOne({}, met_pins)) return;
    if (count % kEvictionsPerSlice == 0) LetOthersIn(lock);
  }
}

/// Empties the last `size_bytes` of the volume.
void EvictByAddress(Inventory& inventory, size_t index, uint64_t size_bytes) {
  auto lock = inventory.Lock();
  const uint64_t end = inventory.space(index).unbacked.Runs().back().offset;
  const uint64_t cut = end - std::min(end, size_bytes);
  Location location;
  inventory.CountEvictions(inventory.UnlistIf(lock, [&](Slot slot) {
    inventory.Locate(slot, location);
    const auto past_cut = [&](const Extent& extent) { return extent.end() > cut; };
    return location.volume == index && (past_cut(location.header_pages()) ||
                                        std::ranges::any_of(location.extents.all(), past_cut));
  }));
}

}  // namespace

bool GrowVolume(Inventory& inventory, Volume& volume, size_t index, uint64_t size_bytes) {
  const auto resizing = LockBy(volume.resize_mutex, Now() + kResizePatience);
  if (!resizing) return false;
  const Limits& limits = inventory.limits();
  auto lock = inventory.Lock();
  Space& space = inventory.space(index);
  const uint64_t floor = limits.min_free_bytes + MarginBytes(space.backed_bytes);
  size_bytes = std::min(RoundUp(size_bytes, kPageBytes),
                        limits.hard_bytes - std::min(limits.hard_bytes, inventory.BackedBytes()));
  if (size_bytes == 0) return false;
  lock.unlock();

  uint64_t available = volume.device->FreeBytes();
  if (available < floor + size_bytes && DropLeftovers(inventory, volume, index)) {
    available = volume.device->FreeBytes();
  }
  size_bytes = std::min(size_bytes, RoundDown(available - std::min(available, floor), kPageBytes));

  lock.lock();
  const std::vector<Extent> extents = space.unbacked.TakeLowest(size_bytes);
  lock.unlock();
  size_t backed = 0;
  for (; backed < extents.size(); ++backed) {
    if (const auto done = volume.device->Back(extents[backed]); !done) {
      Warn("{}", done.error().message);
      volume.has_leftovers = true;  // It may have got part of the way.
      break;
    }
  }
  lock.lock();
  for (size_t i = 0; i < extents.size(); ++i) {
    (i < backed ? space.free : space.unbacked).Free(extents[i]);
    if (i < backed) space.backed_bytes += extents[i].size;
  }
  return backed > 0;
}

void TrimVolume(Inventory& inventory, Volume& volume, size_t index, uint64_t kept_bytes) {
  const std::scoped_lock resizing(volume.resize_mutex);
  DropLeftovers(inventory, volume, index);
  auto lock = inventory.Lock();
  const uint64_t backed = inventory.space(index).backed_bytes;
  lock.unlock();
  if (backed > kept_bytes) GiveBack(inventory, volume, index, backed - kept_bytes);
}

bool KeepFloor(Inventory& inventory, Volume& volume, size_t index, bool only_volume) {
  const uint64_t floor = inventory.limits().min_free_bytes;
  if (volume.device->FreeBytes() >= floor) return false;
  const std::scoped_lock resizing(volume.resize_mutex);
  if (!DropLeftovers(inventory, volume, index)) {
    auto lock = inventory.Lock();
    const uint64_t backed = inventory.space(index).backed_bytes;
    lock.unlock();
    const uint64_t available = volume.device->FreeBytes();
    if (backed == 0 || available >= floor) return false;
    const uint64_t owed = std::min(backed, floor - available + MarginBytes(backed) / 2);
    Warn("{} has less than min_free_gb left; giving back {} MiB", volume.name, CeilDiv(owed, kMiB));
    // The policy's choice may lie on another drive, or where a file without holes cannot shrink.
    if (only_volume && volume.device->has_holes()) {
      EvictByPolicy(inventory, index, owed);
    } else {
      EvictByAddress(inventory, index, owed);
    }
    GiveBack(inventory, volume, index, owed);
  }
  return true;
}

}  // namespace kvtier
