#include "net/landing.h"

#include <array>

#include "base/error.h"

namespace kvtier::net {

// The kernel copies faster into memory that is in the cache, and the checksum's pass can stream the
// bytes on at almost no cost. That beats receiving in place, and nothing else can write there.
Result<> Land(Connection& connection, std::span<Landing> chunks, Deadline deadline) {
  while (!chunks.empty()) {
    size_t count = 0;
    uint64_t bytes = 0;
    while (count < chunks.size() && bytes + chunks[count].range.size() <= kStrideBytes)
      bytes += chunks[count++].range.size();
    std::byte* next = connection.Scratch(bytes).data();
    std::array stride = {iovec{next, bytes}};
    KVTIER_TRY(connection.Read(stride, deadline));
    for (Landing& chunk : chunks.first(count)) {
      const std::array arrived = {Piece{next, chunk.range.size(), chunk.range.begin}};
      for (const Pieces to : {chunk.into, chunk.mirror}) {
        if (!to.empty()) chunk.crc = CopyRange(to, arrived, chunk.range, CopyMode::kStreaming);
      }
      if (chunk.into.empty() && chunk.mirror.empty())
        chunk.crc = Crc64(0, {next, chunk.range.size()});
      next += chunk.range.size();
    }
    FinishStreaming();
    chunks = chunks.subspan(count);
  }
  return {};
}

}  // namespace kvtier::net
