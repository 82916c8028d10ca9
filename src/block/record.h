#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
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
inline constexpr size_t kFixedHeaderBytes = 64;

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
/// A block with no scope is on its way between tiers, and is known only by its size and write.
bool HeaderMatches(std::span<const std::byte> header, const BlockInfo& block);

/// Whose block a header says that it is. The key points into the header.
struct RecordIdentity {
  Scope scope;
  std::string_view key;
  uint64_t size = 0;
  uint64_t write_id = 0;
};
/// Takes any bytes at all, and gives nothing unless they are an intact header.
std::optional<RecordIdentity> IdentityIn(std::span<const std::byte> header);

/// These two need a header that matched.
uint64_t ChunkCrc(std::span<const std::byte> header, uint64_t chunk);
Digest ParentOf(std::span<const std::byte> header);

/// Writes all of a header but its checksums, which are each SetChunkCrc() and then SealWithCrc().
void StartHeader(std::span<std::byte> header, const BlockInfo& block, Digest parent);
/// Threads may set different chunks at once.
void SetChunkCrc(std::span<std::byte> header, uint64_t chunk, uint64_t crc);

/// What the start of a header says, unchecked. 0 if there is too little of it.
uint32_t ClaimedHeaderBytes(std::span<const std::byte> start);
uint64_t ClaimedWriteId(std::span<const std::byte> start);

/// Copies a header for chunks that are stored with these lengths. A shorter one is compressed.
void PackHeader(std::span<std::byte> packed, std::span<const std::byte> header,
                std::span<const uint32_t> lengths);
/// The inverse, in place, for any bytes at all. It sets the block's size and write, and returns
/// where each chunk starts after the header and where the last ends; or nothing, if it is damaged.
std::vector<uint64_t> UnpackHeader(std::span<std::byte> header, BlockInfo& block);

/// A header on its way between tiers, or empty.
using RecordHeader = std::vector<std::byte>;

}  // namespace kvtier
