#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kvtier {

/// What the index knows of a block's identity. A record's header has the whole of it, so a
/// collision costs a miss. All zeros means "no block".
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const Digest&) const = default;
  explicit operator bool() const { return (low | high) != 0; }
  Digest operator^(const Digest& other) const { return {low ^ other.low, high ^ other.high}; }

  struct Hash {
    size_t operator()(const Digest& digest) const { return digest.low; }
  };
};

uint64_t Hash64(std::string_view bytes, uint64_t seed = 0);

/// The top bits of each scope id of a named tenant. They tell whose a recovered block is, and keep
/// a tenant from making up a namespace with another's id.
uint32_t TenantTag(std::string_view tenant);
uint32_t TenantTagIn(uint64_t scope_id);

/// A scope in short.
struct ScopeStamp {
  uint64_t id = 0;  ///< A hash of the tenant and the namespace.
  uint64_t generation = 0;

  auto operator<=>(const ScopeStamp&) const = default;

  /// A key's digest is this, exclusive-or a hash of the key that no generation changes.
  [[nodiscard]] Digest Salt() const;
};

/// All of a block's identity but its key. Clearing a namespace raises its generation, which changes
/// every digest, so nothing written for the old generation can be found again. Immutable.
class Scope {
 public:
  Scope(std::string tenant, std::string name_space, uint64_t generation);

  [[nodiscard]] Digest DigestOf(std::string_view key) const;

  [[nodiscard]] const std::string& tenant() const { return tenant_; }
  [[nodiscard]] const std::string& name_space() const { return name_space_; }
  [[nodiscard]] const ScopeStamp& stamp() const { return stamp_; }

 private:
  std::string tenant_;
  std::string name_space_;
  ScopeStamp stamp_;
  Digest salt_;
};

}  // namespace kvtier
