#include "tier/transfer_plan.h"

#include <algorithm>

namespace kvtier {
namespace {

constexpr uint64_t kMinGroupBytes = 128 * kKiB;
/// A small job is still cut this many ways, so that checking one group overlaps reading the next.
constexpr uint64_t kGroupsPerJob = 8;

/// A drive moves many small pieces more slowly than the CPU copies them, while the job is small
/// enough for its staging to stay in the cache.
constexpr uint64_t kSmallPieceBytes = 48 * kKiB;
constexpr uint64_t kSmallJobBytes = 8 * kMiB;

/// Whether memory holds the whole part in whole pages, which also bounds a transfer's vectors.
bool CanGoInPlace(const Part& part) {
  uint64_t bytes = 0;
  uint64_t misalignment = 0;
  ForEachPiece(part.in_place, part.range, [&](const Piece& piece) {
    bytes += piece.size;
    misalignment |= piece.size | (part.cached ? 0 : reinterpret_cast<uintptr_t>(piece.data));
  });
  return bytes == part.range.size() && misalignment % kPageBytes == 0;
}

bool HasSmallPieces(const Part& part) {
  return !part.cached && EndOf(part.in_place) < part.in_place.size() * kSmallPieceBytes;
}

}  // namespace

TransferPlan::TransferPlan(TransferJob& its_job)
    : job(its_job),
      cached_read(job.kind == IoKind::kRead && job.parts.front().cached),
      cached_write(job.kind == IoKind::kWrite && job.parts.front().cached) {
  for (const Part& part : job.parts) total_bytes += PaddedBytes(part);
  // The page cache takes its largest folios from long writes; a read is checked from the CPU's
  // cache.
  const uint64_t group_bytes =
      std::clamp(total_bytes / kGroupsPerJob, cached_write ? kMaxGroupBytes / 2 : kMinGroupBytes,
                 cached_read ? kMaxGroupBytes / 2 : kMaxGroupBytes);
  Extent open;  // What the last group covers, if it can be extended.
  for (size_t i = 0; i < job.parts.size(); ++i) {
    Part& part = job.parts[i];
    Extent run;
    ForEachRun(part, [&](Extent each) { run = each; });
    const bool one_run = run.size == PaddedBytes(part);
    const bool scattered = total_bytes <= kSmallJobBytes && HasSmallPieces(part);
    if (scattered || !one_run || !CanGoInPlace(part)) part.in_place = {};

    if (one_run && open.size > 0 && run.offset == open.end() && i != job.barrier &&
        open.size + run.size <= group_bytes && part.volume == job.parts[i - 1].volume &&
        part.cached == job.parts[i - 1].cached) {
      open.size += run.size;
      groups.back().end = i + 1;
    } else {
      open = one_run ? run : Extent{};
      groups.push_back({i, i + 1});
    }
    largest_group_bytes = std::max({largest_group_bytes, open.size, PaddedBytes(part)});
  }
}

}  // namespace kvtier
