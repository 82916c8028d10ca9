#pragma once

#include <memory>

#include "base/clock.h"
#include "kvtier/config.h"
#include "pool/pool.h"

namespace kvtier::trace {

/// A pool whose tiers keep their books as ever, and hold no payloads: a read leaves its buffer
/// untouched. It does no I/O. Every tier of `config` must be enabled, and have a capacity.
std::unique_ptr<Pool> OpenHollowPool(const Config& config, const Clock& clock);

}  // namespace kvtier::trace
