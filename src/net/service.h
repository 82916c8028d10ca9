#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/counter.h"
#include "host/server/allowance.h"
#include "net/messages.h"
#include "net/peer_server.h"
#include "tier/shared/staging.h"

namespace kvtier::net {

/// What the connections of one server share. Thread-safe.
struct Service {
  Service(Pool& its_pool, PeerHooks its_hooks);

  /// Fails for a tenant that the pool lacks, and for names that no store could have.
  [[nodiscard]] Result<Scope> ScopeOf(const ScopeName& name) const;

  /// The file behind the front tier, from which its pages can be sent without a copy.
  struct FrontFile {
    const Tier* tier = nullptr;
    int descriptor = -1;
  };

  Pool& pool;
  const PeerHooks hooks;
  const std::vector<std::string> tenants;
  const FrontFile front_file;
  /// The largest block that any tier could hold.
  const uint64_t largest_block;
  /// Bytes of memory tiers that readers may pin, and that writers may reserve. Past either, blocks
  /// go through `staging`.
  Allowance pins;
  Allowance rooms;
  Staging staging;

  Counter served;
  Counter served_bytes;
  Counter received;
  Counter received_bytes;
};

/// A share of an allowance, if `bytes` is within it and within half its cap, with the `held` bytes
/// that the connection has already.
Allowance::Share ShareFor(Allowance& allowance, uint64_t held, uint64_t bytes);

}  // namespace kvtier::net
