#pragma once

#include <cstdlib>

namespace kvtier::cluster {

/// Keeps UCX from handling signals and hooking memory calls, which it does as it is loaded unless
/// the environment says otherwise. The first call must come before other threads start.
inline void PrepareForUcx() {
  setenv("UCX_ERROR_SIGNALS", "", 0);
  setenv("UCX_DEBUG_SIGNO", "0", 0);
  setenv("UCX_MEM_EVENTS", "no", 0);
  setenv("UCX_WARN_UNUSED_ENV_VARS", "no", 0);
  setenv("UCX_LOG_FILE", "stderr", 0);
}

}  // namespace kvtier::cluster
