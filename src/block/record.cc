#include "block/record.h"

#include <array>
#include <bit>
#include <cstring>

#include "kvtier/store.h"

namespace kvtier {
namespace {

constexpr uint32_t kMagic = 0x5254564B;  // "KVTR"
constexpr uint8_t kRawCodec = 0;
constexpr uint8_t kBytePlanesCodec = 1;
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
static_assert(sizeof(Fixed) == kFixedHeaderBytes);

/// Whether a header is intact, of this format, and long enough for the chunks that it claims.
bool IsSound(std::span<const std::byte> header) {
  if (header.size() < sizeof(Fixed) || !HasValidCrc(header)) return false;
  const auto fixed = Load<Fixed>(header.data());
  return fixed.magic == kMagic && fixed.version == kFormatVersion &&
         fixed.header_bytes == header.size() && fixed.size > 0 && fixed.size <= kMaxBlockBytes &&
         sizeof(Fixed) + ChunkCount(fixed.size) * kTableBytesPerChunk < header.size();
}

std::byte* LengthsIn(std::span<std::byte> header, uint64_t chunks) {
  return header.data() + sizeof(Fixed) + chunks * sizeof(uint64_t);
}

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
  if (block.scope == nullptr) {
    return IsSound(header) && Load<Fixed>(header.data()).size == block.size &&
           ClaimedWriteId(header) == block.write_id;
  }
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

std::optional<RecordIdentity> IdentityIn(std::span<const std::byte> header) {
  if (!IsSound(header)) return std::nullopt;
  const auto fixed = Load<Fixed>(header.data());
  const size_t start = sizeof(Fixed) + ChunkCount(fixed.size) * kTableBytesPerChunk;
  const size_t key_at = size_t{fixed.tenant_bytes} + fixed.namespace_bytes;
  if (start + key_at + fixed.key_bytes + sizeof(uint64_t) != header.size() ||
      fixed.namespace_bytes > kMaxNamespaceBytes) {
    return std::nullopt;
  }
  const std::string_view names(reinterpret_cast<const char*>(header.data()) + start,
                               key_at + fixed.key_bytes);
  RecordIdentity identity{
      Scope(std::string(names.substr(0, fixed.tenant_bytes)),
            std::string(names.substr(fixed.tenant_bytes, fixed.namespace_bytes)), fixed.generation),
      names.substr(key_at), fixed.size, fixed.write_id};
  if (!HeaderMatches(header, {&identity.scope, identity.key, fixed.size, fixed.write_id}))
    return std::nullopt;
  return identity;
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

uint32_t ClaimedHeaderBytes(std::span<const std::byte> start) {
  return start.size() < sizeof(Fixed) ? 0 : Load<Fixed>(start.data()).header_bytes;
}

uint64_t ClaimedWriteId(std::span<const std::byte> start) {
  return start.size() < sizeof(Fixed) ? 0 : Load<Fixed>(start.data()).write_id;
}

void PackHeader(std::span<std::byte> packed, std::span<const std::byte> header,
                std::span<const uint32_t> lengths) {
  std::ranges::copy(header, packed.begin());
  std::byte* table = LengthsIn(packed, lengths.size());
  if (std::memcmp(table, lengths.data(), lengths.size_bytes()) == 0) return;
  std::memcpy(table, lengths.data(), lengths.size_bytes());
  Emit(packed.data() + offsetof(Fixed, codec), kBytePlanesCodec);
  if (HasValidCrc(header)) SealWithCrc(packed);  // Damage must not be sealed in.
}

std::vector<uint64_t> UnpackHeader(std::span<std::byte> header, BlockInfo& block) {
  if (!IsSound(header)) return {};
  const auto fixed = Load<Fixed>(header.data());
  if (fixed.codec > kBytePlanesCodec) return {};
  block.size = fixed.size;
  block.write_id = fixed.write_id;
  const uint64_t chunks = ChunkCount(fixed.size);
  std::vector<uint64_t> starts = {header.size()};
  starts.reserve(chunks + 1);
  std::byte* at = LengthsIn(header, chunks);
  for (uint64_t chunk = 0; chunk < chunks; ++chunk) {
    const auto raw = static_cast<uint32_t>(ChunkRange(chunk, fixed.size).size());
    const auto stored = Load<uint32_t>(at);
    if (stored == 0 || stored > raw) return {};
    starts.push_back(starts.back() + stored);
    at = Emit(at, raw);
  }
  Emit(header.data() + offsetof(Fixed, codec), kRawCodec);
  SealWithCrc(header);
  return starts;
}

void SetChunkCrc(std::span<std::byte> header, uint64_t chunk, uint64_t crc) {
  Emit(header.data() + sizeof(Fixed) + chunk * sizeof(uint64_t), crc);
}

}  // namespace kvtier
