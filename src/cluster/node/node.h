#pragma once

#include <memory>

#include "cluster/coordinator.h"
#include "kvtier/config.h"
#include "net/credentials.h"
#include "pool/pool.h"

namespace kvtier::cluster {

/// Makes the token if there is none, and every master is on this machine.
Result<net::Credentials> CredentialsOf(const ClusterConfig& cluster);

/// Makes a pool that is not yet in use a node of the config's cluster, for as long as it lives. It
/// waits a few seconds for a master, and then until it has applied what was removed while it was
/// away. While no master takes it, the pool serves its own tiers.
Result<> StartNode(Pool& pool, const Config& config, const net::Credentials& credentials,
                   std::shared_ptr<Coordinator> master);

}  // namespace kvtier::cluster
