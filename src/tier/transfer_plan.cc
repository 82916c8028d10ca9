#include "tier/transfer_plan.h"

#include <algorithm>

namespace kvtier {
namespace {

constexpr uint64_t kMinGroupBytes = 128 * kKiB;
/// A small job is still cut this many ways, so that checking one group overlaps reading the next.
constexpr uint64_t kGroupsPerJob = 8;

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

}  // namespace

TransferPlan::TransferPlan(TransferJob& its_job) : job(its_job) {
  for (const Part& part : job.parts) total_bytes += PaddedBytes(part);
  const uint64_t group_bytes =
      std::clamp(total_bytes / kGroupsPerJob, kMinGroupBytes, kMaxGroupBytes);
  Extent open;  // What the last group covers, if it can be extended.
  for (size_t i = 0; i < job.parts.size(); ++i) {
    Part& part = job.parts[i];
    Extent run;
    ForEachRun(part, [&](Extent each) { run = each; });
    const bool one_run = run.size == PaddedBytes(part);
    if (!one_run || !CanGoInPlace(part)) part.in_place = {};

    if (one_run && open.size > 0 && run.offset == open.end() && i != job.barrier &&
        open.size + run.size <= group_bytes && part.volume == job.parts[i - 1].volume &&
        part.cached == job.parts[i - 1].cached) {
      open.size += run.size;
      groups.back().end = i + 1;
    } else {
      open = one_run ? run : Extent{};
      groups.push_back({i, i + 1});
    }
  }
}

}  // namespace kvtier
