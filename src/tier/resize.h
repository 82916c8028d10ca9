#pragma once

#include <cstdint>

#include "tier/inventory.h"
#include "tier/volume.h"

// Taking storage from the system and giving it back. These do I/O, so the caller must not hold the
// inventory's lock.

namespace kvtier {

/// Backs up to `size_bytes` more of a volume, short of the hard limit and the free-space floor.
/// False if it could back nothing.
bool GrowVolume(Inventory& inventory, Volume& volume, size_t index, uint64_t size_bytes);

/// Returns unused storage beyond `kept_bytes` to the system.
void TrimVolume(Inventory& inventory, Volume& volume, size_t index, uint64_t kept_bytes);

/// If the filesystem is below the floor, evicts and returns storage until it no longer is.
/// `only_volume` says that the tier has no other.
/// Returns whether it gave any back.
bool KeepFloor(Inventory& inventory, Volume& volume, size_t index, bool only_volume);

}  // namespace kvtier
