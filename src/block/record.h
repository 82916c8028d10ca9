#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "block/identity.h"
#include "block/pieces.h"

// The header that goes with a block through every tier. docs/format.md has its layout.

namespace kvtier {

inline constexpr uint16_t kFormatVersion = 1;
/// Each chunk has its own checksum, so that it can be verified alone and on any thread.
inline constexpr uint64_t kChunkBytes = 64 * kKiB;

constexpr uint64_t ChunkCount(uint64_t size_bytes) { return CeilDiv(size_bytes, kChunkBytes); }
constexpr Range ChunkRange(uint64_t chunk, uint64_t size_bytes) {
  return {chunk * kChunkBytes, std::min(size_bytes, (chunk + 1) * kChunkBytes)};
}

/// What a header says of its block, apart from the checksums.
struct BlockInfo {
  const Scope* scope = nullptr;
  std::string_view key;
  uint64_t size = 0;
  uint64_t write_id = 0;
};

uint32_t HeaderBytes(const BlockInfo& block);

/// Writes the CRC of all but the last eight bytes into those eight.
void SealWithCrc(std::span<std::byte> bytes);
bool HasValidCrc(std::span<const std::byte> bytes);

/// Whether `header`, which may be any bytes at all, is intact and describes exactly this block.
bool HeaderMatches(std::span<const std::byte> header, const BlockInfo& block);

/// These two need a header that matched.
uint64_t ChunkCrc(std::span<const std::byte> header, uint64_t chunk);
Digest ParentOf(std::span<const std::byte> header);

/// Writes all of a header but its checksums, which are each SetChunkCrc() and then SealWithCrc().
void StartHeader(std::span<std::byte> header, const BlockInfo& block, Digest parent);
/// Threads may set different chunks at once.
void SetChunkCrc(std::span<std::byte> header, uint64_t chunk, uint64_t crc);

/// A header on its way between tiers, or empty.
using RecordHeader = std::vector<std::byte>;

}  // namespace kvtier
