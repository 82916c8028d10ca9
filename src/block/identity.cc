#include "block/identity.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <utility>

namespace kvtier {
namespace {

inline Digest Hash128(const void* data, size_t size, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(data, size, seed);
  return {hash.low64, hash.high64};
}

}  // namespace

uint64_t Hash64(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

Digest ScopeStamp::Salt() const { return Hash128(this, sizeof(*this), 0); }

Scope::Scope(std::string tenant, std::string name_space, uint64_t generation)
    : tenant_(std::move(tenant)),
      name_space_(std::move(name_space)),
      stamp_{Hash64(name_space_, Hash64(tenant_)), generation},
      salt_(stamp_.Salt()) {}

Digest Scope::DigestOf(std::string_view key) const {
  return Hash128(key.data(), key.size(), stamp_.id) ^ salt_;
}

}  // namespace kvtier
