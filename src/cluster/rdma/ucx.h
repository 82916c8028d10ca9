#pragma once

#include <span>
#include <string>

#include "net/stream.h"

namespace kvtier::cluster {

/// Loads UCX, and returns a maker of streams over these of its transports and devices. No devices
/// means all. Fails with the reason if they cannot be used.
Result<net::MakeBypass> OpenUcx(const std::string& transports,
                                std::span<const std::string> devices);

}  // namespace kvtier::cluster
