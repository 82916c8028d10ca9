#include "tier/disk_format.h"

#include <algorithm>

#include "block/record.h"
#include "kvtier/store.h"
#include "tier/block_table.h"

namespace kvtier {
namespace {

constexpr uint32_t kFrameMagic = 0x4654564B;    // "KVTF"
constexpr uint32_t kRemovedMagic = 0x5854564B;  // "KVTX"

struct FrameStart {
  uint32_t magic;
  uint32_t extents;
  uint64_t sequence;

  bool operator==(const FrameStart&) const = default;
};

struct RowStart {
  uint64_t sequence;
  Digest digest;
  Digest parent;
  ScopeStamp stamp;
  uint64_t write_id;
  uint64_t size;
  uint64_t frame_at;
  uint32_t frame_bytes;
  uint32_t extents;
};

FrameStart StartOf(const Location& location) {
  return {kFrameMagic, static_cast<uint32_t>(location.extents.all().size()), location.sequence};
}

/// The length of a `Start`, a list of extents and a CRC.
template <typename Start>
size_t ListBytes(size_t extents) {
  return sizeof(Start) + extents * sizeof(Extent) + sizeof(uint64_t);
}

template <typename Start>
std::byte* WriteList(std::byte* out, const Start& start, const Extents& extents) {
  std::byte* at = Emit(out, start);
  for (const Extent& extent : extents.all()) at = Emit(at, extent);
  at += sizeof(uint64_t);
  SealWithCrc({out, at});
  return at;
}

bool IsWholePages(Extent extent) {
  return extent.size > 0 && extent.offset < kAddressLimit &&
         extent.size <= kAddressLimit - extent.offset &&
         (extent.offset | extent.size) % kPageBytes == 0;
}

}  // namespace

uint32_t FrameBytes(size_t extents, uint32_t header_bytes) {
  return static_cast<uint32_t>(ListBytes<FrameStart>(extents)) + header_bytes;
}

void WriteFrame(std::byte* frame, const Location& location, std::span<const std::byte> header) {
  std::ranges::copy(header, WriteList(frame, StartOf(location), location.extents));
}

tl::expected<std::span<const std::byte>, Status> OpenFrame(std::span<const std::byte> frame,
                                                           const Location& location) {
  const size_t list_bytes = ListBytes<FrameStart>(location.extents.all().size());
  if (frame.size() <= list_bytes) return tl::unexpected(Status::kCorrupt);
  const auto start = Load<FrameStart>(frame.data());
  if (start.magic == kRemovedMagic) return tl::unexpected(Status::kMiss);
  if (start != StartOf(location) || !HasValidCrc(frame.first(list_bytes))) {
    return tl::unexpected(Status::kCorrupt);
  }
  return frame.subspan(list_bytes);
}

void MarkRemoved(std::span<std::byte> frame) {
  std::ranges::fill(frame, std::byte{0});
  Emit(frame.data(), kRemovedMagic);
}

bool BeginsWithFrame(std::span<const std::byte> page) {
  const auto magic = Load<uint32_t>(page.data());
  return magic == kFrameMagic || magic == kRemovedMagic;
}

std::optional<ManifestRow> RowForFrame(std::span<const std::byte> bytes, uint64_t offset) {
  if (bytes.size() < sizeof(FrameStart)) return std::nullopt;
  const auto start = Load<FrameStart>(bytes.data());
  if (start.magic != kFrameMagic) return std::nullopt;
  const size_t list_bytes = ListBytes<FrameStart>(start.extents);
  if (list_bytes > bytes.size() || !HasValidCrc(bytes.first(list_bytes))) return std::nullopt;
  std::span<const std::byte> header = bytes.subspan(list_bytes);
  header = header.first(std::min<size_t>(header.size(), ClaimedHeaderBytes(header)));
  const std::optional<RecordIdentity> identity = IdentityIn(header);
  if (!identity) return std::nullopt;
  ManifestRow row{identity->scope.DigestOf(identity->key), ParentOf(header),
                  identity->scope.stamp(), identity->write_id, identity->size};
  row.location.sequence = start.sequence;
  row.location.header_at = offset;
  row.location.header_bytes = static_cast<uint32_t>(list_bytes + header.size());
  for (size_t i = 0; i < start.extents; ++i)
    row.location.extents.Add(Load<Extent>(bytes.data() + sizeof(FrameStart) + i * sizeof(Extent)));
  // It must pass the checks of any other row.
  std::vector<std::byte> blob;
  EncodeRow(row, blob);
  return DecodeRow(blob);
}

void EncodeRow(const ManifestRow& row, std::vector<std::byte>& blob) {
  const Location& location = row.location;
  const auto extents = static_cast<uint32_t>(location.extents.all().size());
  blob.resize(ListBytes<RowStart>(extents));
  WriteList(blob.data(),
            RowStart{location.sequence, row.digest, row.parent, row.stamp, row.write_id, row.size,
                     location.header_at, location.header_bytes, extents},
            location.extents);
}

std::optional<ManifestRow> DecodeRow(std::span<const std::byte> blob) {
  if (blob.size() < sizeof(RowStart) || !HasValidCrc(blob)) return std::nullopt;
  const auto start = Load<RowStart>(blob.data());
  if (blob.size() != ListBytes<RowStart>(start.extents) || start.extents > kMaxExtents ||
      start.size == 0 || start.size > kMaxBlockBytes || start.frame_at >= kAddressLimit ||
      start.frame_bytes <= FrameBytes(start.extents, 0) || start.sequence > INT64_MAX / 4 * 3) {
    return std::nullopt;
  }
  ManifestRow row{start.digest, start.parent, start.stamp, start.write_id, start.size};
  row.location.sequence = start.sequence;
  row.location.header_at = start.frame_at;
  row.location.header_bytes = start.frame_bytes;
  uint64_t total = 0;
  for (size_t i = 0; i < start.extents; ++i) {
    const auto extent = Load<Extent>(blob.data() + sizeof(RowStart) + i * sizeof(Extent));
    if (!IsWholePages(extent)) return std::nullopt;
    row.location.extents.Add(extent);
    total += extent.size;
  }
  // A frame lies within one page, or starts at one.
  const Extent pages = row.location.header_pages();
  if (total != RoundUp(start.size, kPageBytes) || !IsWholePages(pages) ||
      pages.size > kMaxFrameBytes || (pages.size > kPageBytes && pages.offset != start.frame_at)) {
    return std::nullopt;
  }
  return row;
}

}  // namespace kvtier
