#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "admin/stored_drive.h"

// Finding the blocks of a drive that its manifest lacks.

namespace kvtier::admin {

/// A row for each intact frame in the blocks file, oldest first. Pages that cannot be read are
/// passed over.
std::vector<ManifestRow> ScanFrames(StoredDrive& drive);

struct Withheld {
  uint64_t removed = 0;
  uint64_t unknown = 0;  ///< Older than the drive's list of removals.
};
/// Takes out the rows that the drive's tombstones do not show to be alive.
Withheld WithholdBuried(const StoredDrive& drive, std::vector<ManifestRow>& rows);

/// Those of the verified rows `found` that fit beside `kept`, and beside each other.
std::vector<ManifestRow> FitIn(std::span<const ManifestRow> kept,
                               std::span<const ManifestRow> found);

}  // namespace kvtier::admin
