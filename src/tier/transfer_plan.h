#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "tier/transfer.h"

namespace kvtier {

/// The most that one transfer moves, and so the size of a staging buffer.
inline constexpr uint64_t kMaxGroupBytes = kMiB;

/// Parts [first, end) of a job. They are one run of a volume, or one part that has several.
struct Group {
  size_t first;
  size_t end;
};

/// A job cut into groups, which lanes take in order.
struct TransferPlan {
  /// Also decides which parts are staged.
  explicit TransferPlan(TransferJob& its_job);

  TransferJob& job;
  /// What kind of job it is, going by its first part.
  const bool cached_read;
  const bool cached_write;
  uint64_t total_bytes = 0;
  uint64_t largest_group_bytes = 0;
  std::vector<Group> groups;
  std::atomic<size_t> next_group = 0;
  std::atomic<size_t> parts_begun = 0;
  std::atomic<bool> abandoned = false;
};

inline uint64_t PaddedBytes(const Part& part) { return RoundUp(part.range.size(), kPageBytes); }

/// Calls `visit` with each run of the volume that a part covers.
template <typename Visit>
void ForEachRun(const Part& part, Visit visit) {
  part.extents->ForEachIn(part.range.begin, PaddedBytes(part), visit);
}

}  // namespace kvtier
