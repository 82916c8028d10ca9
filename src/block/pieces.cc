#include "block/pieces.h"

namespace kvtier {

uint64_t CopyRange(Pieces to, Pieces from, Range range, CopyMode mode) {
  uint64_t crc = 0;
  ForEachPiece(from, range, [&](const Piece& source) {
    uint64_t done = 0;
    const auto skip_to = [&](uint64_t at) {
      if (at > done) crc = Crc64(crc, {source.data + done, at - done});
    };
    ForEachPiece(to, {source.offset, source.offset + source.size}, [&](const Piece& target) {
      const uint64_t at = target.offset - source.offset;
      skip_to(at);
      crc = CopyWithCrc64(crc, target.data, source.data + at, target.size, mode);
      done = at + target.size;
    });
    skip_to(source.size);
  });
  return crc;
}

}  // namespace kvtier
