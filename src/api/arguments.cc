#include "api/arguments.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "block/pieces.h"

namespace kvtier {
namespace {

constexpr ErrorCode kMisuse = ErrorCode::kInvalidArgument;

Result<> CheckCount(Keys keys, size_t count, std::string_view what) {
  if (count == keys.size()) return {};
  return Fail(kMisuse, "{} keys need as many {}, not {}", keys.size(), what, count);
}

Result<> CheckSize(size_t index, uint64_t size) {
  if (size > 0 && size <= kMaxBlockBytes) return {};
  return Fail(kMisuse, "block {} has {} bytes; a block has 1 byte to 4 GiB", index, size);
}

Result<> CheckLineage(const Lineage& lineage) {
  if (!lineage.parent) return {};
  if (!lineage.chain) return Fail(kMisuse, "unrelated keys cannot have a parent");
  if (lineage.parent->size() <= kMaxKeyBytes) return {};
  return Fail(kMisuse, "the parent key has {} bytes; the limit is {}", lineage.parent->size(),
              kMaxKeyBytes);
}

/// With `whole`, each block's pieces must follow each other from offset 0.
Result<> CheckBuffers(Keys keys, const BufferList& buffers, bool whole) {
  KVTIER_TRY(CheckKeys(keys));
  KVTIER_TRY(CheckCount(keys, buffers.size(), "buffers"));
  for (size_t i = 0; i < buffers.size(); ++i) {
    uint64_t next = 0;
    for (const Piece& piece : buffers[i]) {
      if (piece.data == nullptr) return Fail(kMisuse, "buffer {} has a null address", i);
      if (piece.size > INT64_MAX || piece.offset > INT64_MAX) {
        return Fail(kMisuse, "buffer {} has a negative size or offset", i);
      }
      if (whole && piece.offset != next) {
        return Fail(kMisuse, "buffer {} has ranges, which only a ranged get takes", i);
      }
      next += piece.size;
    }
  }
  return {};
}

bool InOrder(Pieces pieces) {
  const auto overlaps = [](const Piece& a, const Piece& b) { return a.offset + a.size > b.offset; };
  return std::ranges::adjacent_find(pieces, overlaps) == pieces.end();
}

}  // namespace

Result<> CheckKeys(Keys keys) {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i].size() > kMaxKeyBytes) {
      return Fail(kMisuse, "key {} has {} bytes; the limit is {}", i, keys[i].size(), kMaxKeyBytes);
    }
  }
  return {};
}

Result<> CheckGet(Keys keys, const BufferList& buffers) {
  return CheckBuffers(keys, buffers, true);
}

Result<> CheckPut(Keys keys, const BufferList& buffers, const Lineage& lineage) {
  KVTIER_TRY(CheckBuffers(keys, buffers, true));
  for (size_t i = 0; i < buffers.size(); ++i) KVTIER_TRY(CheckSize(i, EndOf(buffers[i])));
  return CheckLineage(lineage);
}

Result<> CheckReserve(Keys keys, std::span<const uint64_t> sizes, const Lineage& lineage) {
  KVTIER_TRY(CheckKeys(keys));
  KVTIER_TRY(CheckCount(keys, sizes.size(), "sizes"));
  for (size_t i = 0; i < sizes.size(); ++i) KVTIER_TRY(CheckSize(i, sizes[i]));
  return CheckLineage(lineage);
}

Result<std::optional<BufferList>> CheckRanges(Keys keys, const BufferList& buffers,
                                              size_t write_ids) {
  KVTIER_TRY(CheckBuffers(keys, buffers, false));
  if (write_ids > 0) KVTIER_TRY(CheckCount(keys, write_ids, "write ids"));
  bool ordered = true;
  for (size_t i = 0; i < buffers.size() && ordered; ++i) ordered = InOrder(buffers[i]);
  if (ordered) return std::nullopt;

  BufferList sorted(buffers.kind());
  sorted.set_stream(buffers.stream());
  std::vector<Piece> pieces;
  for (size_t i = 0; i < buffers.size(); ++i) {
    pieces.assign(buffers[i].begin(), buffers[i].end());
    std::ranges::sort(pieces, {}, &Piece::offset);
    if (!InOrder(pieces)) return Fail(kMisuse, "the ranges of block {} overlap", i);
    sorted.StartBlock();
    for (const Piece& piece : pieces) sorted.AppendAt(piece.offset, piece.data, piece.size);
  }
  return sorted;
}

}  // namespace kvtier
