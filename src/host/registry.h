#pragma once

#include <memory>

#include "kvtier/config.h"
#include "pool/pool.h"

namespace kvtier {

/// The pool that this process has open for a valid config, or a new one. A directory can be locked
/// only once, so stores with equal configs share; a memory-only config is never shared.
Result<std::shared_ptr<Pool>> AcquirePool(const Config& config);

}  // namespace kvtier
