#pragma once

#include "cluster/master/state.h"
#include "cluster/master_server.h"

namespace kvtier::cluster {

/// A state that any number of masters can share. It connects when it is first probed. The link has
/// no TLS, so a server beyond loopback needs `trusted_fabric`. Fails with kConfig.
Result<std::unique_ptr<State>> OpenRedisState(const RedisOptions& options, bool trusted_fabric);

}  // namespace kvtier::cluster
