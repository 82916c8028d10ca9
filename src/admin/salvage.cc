#include "admin/salvage.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <unordered_set>

#include "admin/output.h"
#include "base/mapping.h"
#include "tier/block_table.h"
#include "tier/disk_format.h"
#include "tier/extent_allocator.h"
#include "tier/tombstones.h"

namespace kvtier::admin {
namespace {

constexpr uint64_t kScanStepBytes = 16 * kMiB;
constexpr size_t kScanLanes = 4;

/// What cannot be read becomes zeros.
void ReadLeniently(Device& device, uint64_t offset, std::span<std::byte> into) {
  iovec vector{into.data(), into.size()};
  const int64_t got = device.Transfer({.offset = offset, .vectors = {&vector, 1}});
  if (got >= 0 || into.size() == kPageBytes) {
    const auto filled = static_cast<size_t>(std::max<int64_t>(got, 0));
    const size_t done = RoundUp(std::max<size_t>(filled, 1), kPageBytes);
    // A read may stop short of a bad sector, as well as at the end of the file.
    const bool more = filled > 0 && done < into.size();
    std::ranges::fill(into.first(more ? done : into.size()).subspan(filled), std::byte{0});
    if (more) ReadLeniently(device, offset + done, into.subspan(done));
    return;
  }
  const size_t half = RoundUp(into.size() / 2, kPageBytes);
  ReadLeniently(device, offset, into.first(half));
  ReadLeniently(device, offset + half, into.subspan(half));
}

/// The frames that begin in `step`.
void ScanStep(Device& device, Extent step, std::span<std::byte> buffer,
              std::vector<ManifestRow>& rows) {
  buffer = buffer.first(step.size + kMaxFrameBytes);
  ReadLeniently(device, step.offset, buffer);
  const std::string_view text(reinterpret_cast<const char*>(buffer.data()), buffer.size());
  for (size_t page = 0; page < step.size; page += kPageBytes) {
    if (!BeginsWithFrame(buffer.subspan(page))) continue;
    // A frame that was removed, or is damaged, does not say where the next one starts.
    const std::string_view to_end = text.substr(0, page + kPageBytes);
    for (size_t at = page; (at = to_end.find("KVTF", at)) != std::string_view::npos;) {
      auto row = RowForFrame(buffer.subspan(at, kMaxFrameBytes), step.offset + at);
      at += row ? row->location.header_bytes : 1;
      if (row) rows.push_back(*std::move(row));
    }
  }
}

/// The parts of the file that are not holes, in steps.
std::vector<Extent> StepsOver(int file) {
  std::vector<Extent> steps;
  for (off_t at = 0; (at = lseek(file, at, SEEK_DATA)) >= 0;) {
    const uint64_t begin = RoundDown(static_cast<uint64_t>(at), kPageBytes);
    const auto hole = static_cast<uint64_t>(std::max(lseek(file, at, SEEK_HOLE), at + 1));
    // Each step reads a little past its end, so short runs are better taken together.
    const uint64_t size =
        std::clamp(RoundUp(hole - begin, kPageBytes), kMaxFrameBytes, kScanStepBytes);
    steps.push_back({begin, size});
    at = static_cast<off_t>(begin + size);
  }
  return steps;
}

std::vector<Extent> StepsOver(Extent all) {
  std::vector<Extent> steps;
  for (uint64_t at = all.offset; at < all.end(); at += kScanStepBytes)
    steps.push_back({at, std::min(kScanStepBytes, all.end() - at)});
  return steps;
}

bool ClaimAll(ExtentAllocator& free, std::span<const Extent> extents) {
  return std::ranges::all_of(extents, [&](Extent extent) { return free.Claim(extent); });
}

}  // namespace

std::vector<ManifestRow> ScanFrames(StoredDrive& drive) {
  const std::vector<Extent> steps = drive.label() != nullptr
                                        ? StepsOver(drive.label()->addresses())
                                        : StepsOver(drive.device().descriptor(true));
  uint64_t total = 0;
  for (const Extent& step : steps) total += step.size;
  Progress progress("scanning " + drive.drive().path.native(), total);
  std::vector<ManifestRow> rows;
  std::mutex mutex;
  WorkerPool("kvtier-scan", kScanLanes, kWorkerSpin).ParallelFor(kScanLanes, [&](size_t lane) {
    const Mapping buffer(kScanStepBytes + kMaxFrameBytes);
    for (size_t i = lane; i < steps.size(); i += kScanLanes) {
      std::vector<ManifestRow> found;
      ScanStep(drive.device(), steps[i], {buffer.data(), buffer.size()}, found);
      const std::scoped_lock lock(mutex);
      std::ranges::move(found, std::back_inserter(rows));
      progress.Advance(steps[i].size);
    }
  });
  std::ranges::sort(rows, {}, [](const ManifestRow& row) { return row.location.sequence; });
  return rows;
}

Graveyard::Graveyard(const StoredDrive& drive) {
  if (!drive.knows_removals()) return;
  uint64_t mark = 0;
  for (const Tombstone& one :
       ReadTombstones(drive.drive().folder()).value_or(std::vector<Tombstone>())) {
    if (one.kind == Tombstone::Kind::kStart) start_ = one.first;
    if (one.kind == Tombstone::Kind::kScope) Merge(scope_starts_, {{one.second, one.first}});
    if (one.kind == Tombstone::Kind::kMark) mark = one.first;
    if (one.kind == Tombstone::Kind::kBlock) removed_before_[{one.first, one.second}] = mark;
  }
}

Withheld Graveyard::Withhold(std::vector<ManifestRow>& rows) const {
  Withheld withheld;
  // Whatever its sequence: a copy from another tier can be written just after its removal.
  withheld.removed =
      std::erase_if(rows, [&](const auto& row) { return removed_before_.contains(row.digest); });
  withheld.unknown = std::erase_if(rows, [&](const ManifestRow& row) {
    return row.location.sequence < std::max(start_, GenerationIn(scope_starts_, row.stamp.id));
  });
  return withheld;
}

bool Graveyard::Outdates(const ManifestRow& row) const {
  const auto removed = removed_before_.find(row.digest);
  return row.location.sequence < GenerationIn(scope_starts_, row.stamp.id) ||
         (removed != removed_before_.end() && row.location.sequence < removed->second);
}

std::vector<ManifestRow> FitIn(std::span<const ManifestRow> kept,
                               std::span<const ManifestRow> found) {
  // What lies within a payload that passed its checks is no frame, however much it looks like one.
  std::set<uint64_t> frame_pages;
  for (const ManifestRow& row : found) frame_pages.insert(row.location.header_pages().offset);
  for (const std::span<const ManifestRow> rows : {kept, found}) {
    for (const ManifestRow& row : rows) {
      for (const Extent& extent : row.location.extents.all())
        frame_pages.erase(frame_pages.lower_bound(extent.offset),
                          frame_pages.lower_bound(extent.end()));
    }
  }

  ExtentAllocator free;
  free.Free({0, kAddressLimit});
  std::set<uint64_t> claimed_pages;
  std::unordered_set<Digest, Digest::Hash> digests;
  std::unordered_set<uint64_t> sequences;
  const auto claim = [&](const ManifestRow& row) {
    const Extent pages = row.location.header_pages();
    if (digests.contains(row.digest) || !sequences.insert(row.location.sequence).second ||
        !ClaimAll(free, row.location.extents.all()) ||
        !(claimed_pages.contains(pages.offset) || free.Claim(pages))) {
      return false;
    }
    claimed_pages.insert(pages.offset);
    return digests.insert(row.digest).second;
  };
  std::ranges::for_each(kept, claim);
  std::vector<ManifestRow> fitted;
  for (size_t i = found.size(); i-- > 0;) {
    if (frame_pages.contains(found[i].location.header_pages().offset) && claim(found[i]))
      fitted.push_back(found[i]);
  }
  return fitted;
}

}  // namespace kvtier::admin
