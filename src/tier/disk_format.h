#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvtier/status.h"
#include "tier/location.h"
#include "tier/manifest.h"

// The two structures that only disks have: manifest rows, and frames, which are a record's header
// behind a note of where its payload lies. docs/format.md has their layouts.

namespace kvtier {

/// These keep a frame within kMaxFrameBytes.
inline constexpr size_t kMaxExtents = 8192;
inline constexpr uint64_t kMaxFrameBytes = kMiB;

uint32_t FrameBytes(size_t extents, uint32_t header_bytes);

/// Writes `location.header_bytes` bytes.
void WriteFrame(std::byte* frame, const Location& location, std::span<const std::byte> header);

/// The header in the frame that was read for `location`. It is kMiss if the block was removed, and
/// kCorrupt if this is not its frame. The header itself is still to be checked.
tl::expected<std::span<const std::byte>, Status> OpenFrame(std::span<const std::byte> frame,
                                                           const Location& location);

/// Overwrites a frame, or the start of one, so that it says only that its block was removed.
void MarkRemoved(std::span<std::byte> frame);

/// Whether a page begins as one with frames does.
bool BeginsWithFrame(std::span<const std::byte> page);
/// A row for the intact frame that `bytes`, which lie at `offset`, begin with. Else nothing.
std::optional<ManifestRow> RowForFrame(std::span<const std::byte> bytes, uint64_t offset);

void EncodeRow(const ManifestRow& row, std::vector<std::byte>& blob);
/// Takes any bytes at all. A row that it returns names only page-aligned, addressable space.
std::optional<ManifestRow> DecodeRow(std::span<const std::byte> blob);

}  // namespace kvtier
