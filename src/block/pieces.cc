#include "block/pieces.h"

namespace kvtier {
namespace {

/// The CPU's prefetcher starts afresh at each piece, which costs a short one a third of its speed.
constexpr uint64_t kShortPieceBytes = 64 << 10;

/// Where the piece after the one that holds `offset` begins, if it is worth fetching ahead.
const std::byte* Upcoming(Pieces pieces, uint64_t offset) {
  const auto next = std::ranges::upper_bound(pieces, offset, {}, &Piece::offset);
  return next != pieces.end() && std::prev(next)->size <= kShortPieceBytes ? next->data : nullptr;
}

}  // namespace

uint64_t CopyRange(Pieces to, Pieces from, Range range, CopyMode mode) {
  uint64_t crc = 0;
  ForEachPiece(from, range, [&](const Piece& source) {
    const std::byte* upcoming = Upcoming(from, source.offset);
    uint64_t done = 0;
    const auto skip_to = [&](uint64_t at) {
      if (at > done) crc = Crc64(crc, {source.data + done, at - done});
    };
    ForEachPiece(to, {source.offset, source.offset + source.size}, [&](const Piece& target) {
      const uint64_t at = target.offset - source.offset;
      skip_to(at);
      crc = CopyWithCrc64(crc, target.data, source.data + at, target.size, mode, upcoming);
      done = at + target.size;
    });
    skip_to(source.size);
  });
  return crc;
}

}  // namespace kvtier
