#include "block/record.h"

#include <array>
#include <bit>
#include <cstring>

namespace kvtier {
namespace {

constexpr uint32_t kMagic = 0x5254564B;  // "KVTR"
constexpr uint8_t kRawCodec = 0;
constexpr size_t kTableBytesPerChunk = sizeof(uint64_t) + sizeof(uint32_t);

struct Fixed {
  uint32_t magic;
  uint16_t version;
  uint8_t codec;
  uint8_t chunk_log2;
  uint32_t header_bytes;
  uint32_t tenant_bytes;
  uint32_t namespace_bytes;
  uint32_t key_bytes;
  uint64_t generation;
  uint64_t write_id;
  uint64_t size;
  Digest parent;

  bool operator==(const Fixed&) const = default;
};
static_assert(sizeof(Fixed) == 64);

Fixed FixedPart(const BlockInfo& block, Digest parent) {
  return {.magic = kMagic,
          .version = kFormatVersion,
          .codec = kRawCodec,
          .chunk_log2 = std::countr_zero(kChunkBytes),
          .header_bytes = HeaderBytes(block),
          .tenant_bytes = static_cast<uint32_t>(block.scope->tenant().size()),
          .namespace_bytes = static_cast<uint32_t>(block.scope->name_space().size()),
          .key_bytes = static_cast<uint32_t>(block.key.size()),
          .generation = block.scope->stamp().generation,
          .write_id = block.write_id,
          .size = block.size,
          .parent = parent};
}

std::array<std::string_view, 3> Names(const BlockInfo& block) {
  return {block.scope->tenant(), block.scope->name_space(), block.key};
}

}  // namespace

uint32_t HeaderBytes(const BlockInfo& block) {
  size_t bytes = sizeof(Fixed) + ChunkCount(block.size) * kTableBytesPerChunk + sizeof(uint64_t);
  for (const std::string_view name : Names(block)) bytes += name.size();
  return static_cast<uint32_t>(bytes);
}

void SealWithCrc(std::span<std::byte> bytes) {
  const size_t body = bytes.size() - sizeof(uint64_t);
  Emit(bytes.data() + body, Crc64(0, bytes.first(body)));
}

bool HasValidCrc(std::span<const std::byte> bytes) {
  if (bytes.size() <= sizeof(uint64_t)) return false;
  const size_t body = bytes.size() - sizeof(uint64_t);
  return Load<uint64_t>(bytes.data() + body) == Crc64(0, bytes.first(body));
}

bool HeaderMatches(std::span<const std::byte> header, const BlockInfo& block) {
  if (header.size() != HeaderBytes(block) || !HasValidCrc(header)) return false;
  if (Load<Fixed>(header.data()) != FixedPart(block, ParentOf(header))) return false;
  const std::byte* at =
      header.data() + sizeof(Fixed) + ChunkCount(block.size) * kTableBytesPerChunk;
  for (const std::string_view name : Names(block)) {
    if (std::string_view(reinterpret_cast<const char*>(at), name.size()) != name) return false;
    at += name.size();
  }
  return true;
}

uint64_t ChunkCrc(std::span<const std::byte> header, uint64_t chunk) {
  return Load<uint64_t>(header.data() + sizeof(Fixed) + chunk * sizeof(uint64_t));
}

Digest ParentOf(std::span<const std::byte> header) {
  return Load<Digest>(header.data() + offsetof(Fixed, parent));
}

void StartHeader(std::span<std::byte> header, const BlockInfo& block, Digest parent) {
  const uint64_t chunks = ChunkCount(block.size);
  std::byte* at = std::fill_n(Emit(header.data(), FixedPart(block, parent)),
                              chunks * sizeof(uint64_t), std::byte{0});
  for (uint64_t chunk = 0; chunk < chunks; ++chunk) {
    at = Emit(at, static_cast<uint32_t>(ChunkRange(chunk, block.size).size()));
  }
  for (const std::string_view name : Names(block)) {
    at = std::ranges::copy(std::as_bytes(std::span(name)), at).out;
  }
}

void SetChunkCrc(std::span<std::byte> header, uint64_t chunk, uint64_t crc) {
  Emit(header.data() + sizeof(Fixed) + chunk * sizeof(uint64_t), crc);
}

}  // namespace kvtier
