#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <unordered_map>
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

/// A drive's list of removals.
class Graveyard {
 public:
  explicit Graveyard(const StoredDrive& drive);

  /// Takes out of a scan's rows those that the list does not show to be alive.
  Withheld Withhold(std::vector<ManifestRow>& rows) const;
  /// Whether a manifest's row is from before its key was removed, as in one that lost its log.
  [[nodiscard]] bool Outdates(const ManifestRow& row) const;

 private:
  uint64_t start_ = UINT64_MAX;
  std::map<uint64_t, uint64_t> scope_starts_;
  std::unordered_map<Digest, uint64_t, Digest::Hash> removed_before_;
};

/// Those of the verified rows `found` that fit beside `kept`, and beside each other.
std::vector<ManifestRow> FitIn(std::span<const ManifestRow> kept,
                               std::span<const ManifestRow> found);

}  // namespace kvtier::admin
