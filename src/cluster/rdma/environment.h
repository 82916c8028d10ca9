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
  // Each connection has its own queues, and the default ones take 40 MiB for each device.
  setenv("UCX_IB_RX_QUEUE_LEN", "128", 0);
  setenv("UCX_IB_TX_BUFS_GROW", "64", 0);
  // Above this, the card reads straight from one slot into another.
  setenv("UCX_RNDV_THRESH", "32k", 0);
}

}  // namespace kvtier::cluster
