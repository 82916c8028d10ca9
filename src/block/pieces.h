#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "block/crc_copy.h"
#include "kvtier/buffers.h"

namespace kvtier {

/// Memory that holds some or all of one block: in order of offset, with no overlap.
using Pieces = std::span<const Piece>;

/// Bytes [begin, end) of a block.
struct Range {
  uint64_t begin;
  uint64_t end;

  [[nodiscard]] uint64_t size() const { return end - begin; }
};

/// The offset after the last piece.
inline uint64_t EndOf(Pieces pieces) {
  return pieces.empty() ? 0 : pieces.back().offset + pieces.back().size;
}

/// Calls `visit` with the part of each piece that lies in `range`.
template <typename Visit>
void ForEachPiece(Pieces pieces, Range range, Visit visit) {
  auto piece = std::ranges::partition_point(
      pieces, [&](const Piece& each) { return each.offset + each.size <= range.begin; });
  for (; piece != pieces.end() && piece->offset < range.end; ++piece) {
    const uint64_t begin = std::max(piece->offset, range.begin);
    const uint64_t end = std::min(piece->offset + piece->size, range.end);
    visit(Piece{piece->data + (begin - piece->offset), end - begin, begin});
  }
}

/// How many bytes of `range` the pieces hold.
inline uint64_t BytesIn(Pieces pieces, Range range) {
  uint64_t bytes = 0;
  ForEachPiece(pieces, range, [&](const Piece& piece) { bytes += piece.size; });
  return bytes;
}

/// Returns the CRC of `range`, all of which `from` must hold, and in the same pass copies the parts
/// that `to` has room for.
uint64_t CopyRange(Pieces to, Pieces from, Range range, CopyMode mode);

}  // namespace kvtier
