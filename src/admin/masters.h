#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cluster/coordinator.h"

namespace kvtier::admin {

/// With the node's own token and certificates. It makes no token.
inline Result<std::unique_ptr<cluster::Coordinator>> DialMaster(
    const ClusterConfig& config, const std::vector<std::string>& masters) {
  return net::Credentials::Load(config.token_file, false, config.tls, config.trusted_fabric)
      .and_then([&](const net::Credentials& own) { return cluster::DialMasters(masters, own); });
}

}  // namespace kvtier::admin
