#include "block/identity.h"

#include <sodium.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <utility>

namespace kvtier {
namespace {

inline Digest Hash128(const void* data, size_t size, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(data, size, seed);
  return {hash.low64, hash.high64};
}

constexpr int kBitsBelowTag = 40;

uint64_t ScopeId(std::string_view tenant, std::string_view name_space) {
  const uint64_t hash = Hash64(name_space, Hash64(tenant));
  if (tenant.empty()) return hash;
  return uint64_t{TenantTag(tenant)} << kBitsBelowTag | hash >> (64 - kBitsBelowTag);
}

/// BLAKE2b. xxHash can be run backwards, to find a key with the digest of another tenant's block.
Digest OneWayHash(std::string_view key, uint64_t scope_id) {
  [[maybe_unused]] static const int kStarted = sodium_init();
  const Digest salt{scope_id, 0};
  static_assert(sizeof(salt) == crypto_generichash_blake2b_SALTBYTES);
  Digest digest;
  crypto_generichash_blake2b_salt_personal(
      reinterpret_cast<unsigned char*>(&digest), sizeof(digest),
      reinterpret_cast<const unsigned char*>(key.empty() ? "" : key.data()), key.size(), nullptr, 0,
      reinterpret_cast<const unsigned char*>(&salt), nullptr);
  return digest;
}

}  // namespace

uint64_t Hash64(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint32_t TenantTag(std::string_view tenant) { return TenantTagIn(Hash64(tenant)); }

uint32_t TenantTagIn(uint64_t scope_id) { return static_cast<uint32_t>(scope_id >> kBitsBelowTag); }

Digest ScopeStamp::Salt() const { return Hash128(this, sizeof(*this), 0); }

Scope::Scope(std::string tenant, std::string name_space, uint64_t generation)
    : tenant_(std::move(tenant)),
      name_space_(std::move(name_space)),
      stamp_{ScopeId(tenant_, name_space_), generation},
      salt_(stamp_.Salt()) {}

Digest Scope::DigestOf(std::string_view key) const {
  if (!tenant_.empty()) return OneWayHash(key, stamp_.id) ^ salt_;
  return Hash128(key.data(), key.size(), stamp_.id) ^ salt_;
}

}  // namespace kvtier
