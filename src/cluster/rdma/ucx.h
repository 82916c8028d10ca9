#pragma once

#include <string>
#include <vector>

#include "net/stream.h"

namespace kvtier::cluster {

struct UcxOptions {
  std::string transports = "rc";
  std::vector<std::string> devices{};  ///< Empty means all.
  /// Over "rc", 1.13 aborts the process if a connection is closed while it is being made.
  unsigned oldest_minor_version = 14;
};

/// Loads UCX, and returns a maker of streams. Fails with the reason if there can be none.
Result<net::MakeBypass> OpenUcx(const UcxOptions& options);

}  // namespace kvtier::cluster
