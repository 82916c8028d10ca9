#pragma once

#include <string>

#include "kvtier/status.h"

namespace kvtier {

struct ServeOptions {
  std::string config_file;  ///< Empty for the default config.
  bool wait = false;        ///< For the pool's present owner to go.
  bool detach = false;
};

/// Owns a pool until SIGTERM, SIGINT or `host.idle_exit_s`. Call it before any thread is started.
Result<> Serve(const ServeOptions& options);

}  // namespace kvtier
