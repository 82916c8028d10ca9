#include "net/landing.h"

#include "base/error.h"

namespace kvtier::net {
namespace {

/// The place that a chunk can be received straight into, or none.
Pieces HomeOf(const Landing& chunk) {
  const Pieces home = chunk.mirror.empty() ? chunk.into : chunk.mirror;
  return !chunk.careful && BytesIn(home, chunk.range) == chunk.range.size() ? home : Pieces();
}

}  // namespace

Result<> Land(Connection& connection, std::span<Landing> chunks, Deadline deadline) {
  std::vector<iovec> slices;
  std::vector<Piece> staged;  // For each chunk of a stride. Its data is null if it has a home.
  while (!chunks.empty()) {
    slices.clear();
    staged.clear();
    uint64_t bytes = 0;
    for (const Landing& chunk : chunks) {
      if (bytes + chunk.range.size() > kStrideBytes) break;
      Piece& piece = staged.emplace_back(Piece{nullptr, chunk.range.size(), chunk.range.begin});
      if (const Pieces home = HomeOf(chunk); home.empty()) {
        piece.data = connection.Scratch(kStrideBytes).data() + bytes;
        Append(slices, piece.data, piece.size);
      } else {
        Append(slices, home, chunk.range);
      }
      bytes += piece.size;
    }
    KVTIER_TRY(connection.Read(slices, deadline));
    for (size_t i = 0; i < staged.size(); ++i) {
      Landing& chunk = chunks[i];
      const auto copy = [&](Pieces to, Pieces from) {
        return CopyRange(to, from, chunk.range, CopyMode::kStreaming);
      };
      if (staged[i].data != nullptr) {
        if (!chunk.mirror.empty()) copy(chunk.mirror, {&staged[i], 1});
        chunk.crc = copy(chunk.into, {&staged[i], 1});
      } else {
        chunk.crc = chunk.mirror.empty() ? copy({}, chunk.into) : copy(chunk.into, chunk.mirror);
      }
    }
    FinishStreaming();
    chunks = chunks.subspan(staged.size());
  }
  return {};
}

}  // namespace kvtier::net
