#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "block/identity.h"
#include "kvtier/status.h"

// An evicted block's record lies in free space, where a later removal of its key cannot find it.
// So each drive lists what was removed, for whoever rebuilds its manifest from the records.
// docs/format.md has the layout.

namespace kvtier {

inline constexpr const char* kTombstonesFile = "removed";

struct Tombstone {
  enum class Kind : uint64_t {  // NOLINT(performance-enum-size): it is stored.
    kStart = 1,                 ///< Nothing is known of records below sequence `first`.
    kScope,                     ///< The same, for scope id `second`.
    kBlock,                     ///< A digest, low half first.
    kMark,   ///< The kBlocks that follow were removed before sequence `first` was written.
    kLabel,  ///< The list was complete when the drive's Label got the mark `first`.
  };

  Kind kind = Kind::kStart;
  uint64_t first = 0;
  uint64_t second = 0;
};

/// Those in a drive's folder, which begin with a kStart. Nothing if they are lost or damaged.
std::optional<std::vector<Tombstone>> ReadTombstones(const std::filesystem::path& folder);

/// Writes one drive's list. Any thread may add to it, and one at a time may save.
class Tombstones {
 public:
  explicit Tombstones(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void Add(std::span<const Digest> digests);
  void AddScope(uint64_t scope_id);
  void AddLabelMark(uint64_t mark);

  /// Makes durable what has been added, or else deletes the list, which then vouches for nothing.
  /// The records of this run have sequences from `run_start`, and those to come from `next`.
  Result<> Save(uint64_t run_start, uint64_t next);

 private:
  Result<> Write(std::vector<Tombstone> added, uint64_t run_start, uint64_t next);

  const std::filesystem::path folder_;
  std::optional<uint64_t> saved_;  // How many the file has, once it has been read.
  bool broken_ = false;            // Whether one of this run's is missing from it.

  std::mutex mutex_;
  std::vector<Tombstone> added_;
};

}  // namespace kvtier
