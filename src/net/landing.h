#pragma once

#include <span>

#include "net/connection.h"

namespace kvtier::net {

/// Bytes that move with one system call, and are checked while they are in the CPU's cache.
inline constexpr uint64_t kStrideBytes = 256 * kKiB;

/// Where one chunk is to go. Either place may hold only some of it, or none.
struct Landing {
  Pieces into;
  Pieces mirror;
  Range range;
  uint64_t crc = 0;  ///< Of the whole chunk, as it arrived.
};

/// Receives the chunks, in order.
Result<> Land(Connection& connection, std::span<Landing> chunks, Deadline deadline);

}  // namespace kvtier::net
