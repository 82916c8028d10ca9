#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "block/identity.h"
#include "host/directory.h"
#include "tier/tier.h"

// Notes of the removals that a drive missed while it was not open: unplugged, disabled,
// or an idle fallback. They are applied before it next serves. docs/format.md has their
// layout.

namespace kvtier {

class Pool;

struct MissedRemovals {
  Generations cleared;
  /// Scope ids, with digests that lack their salt, since generations differ from drive to drive.
  std::vector<std::pair<uint64_t, Digest>> removed;
  /// Where the notes were, with each file's size.
  std::vector<std::pair<std::filesystem::path, uint64_t>> files;
};

std::string ClearNote(ScopeStamp stamp);
std::string RemoveNotes(ScopeStamp stamp, std::span<const Digest> digests);

/// Durably adds to the notes for the folder `absent` that are kept in the folder `keeper`.
Result<> AppendNotes(const std::filesystem::path& keeper, const std::filesystem::path& absent,
                     const std::string& notes);

/// Adds the notes for the folder `absent` that are kept in the folder `keeper`.
Result<> ReadNotes(const std::filesystem::path& keeper, const std::filesystem::path& absent,
                   MissedRemovals& missed);

/// Deletes notes that have been applied, unless they have grown since they were read.
void DiscardNotes(const MissedRemovals& missed);

/// Durably removes the missed blocks from some of a pool's tiers, and discards the notes.
Result<> ApplyMissed(const MissedRemovals& missed, std::span<const std::shared_ptr<Tier>> tiers,
                     Pool& pool);

}  // namespace kvtier
