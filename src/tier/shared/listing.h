#pragma once

#include <vector>

#include "tier/shared/gateway.h"
#include "tier/shared/object_index.h"

namespace kvtier {

/// The blocks that a store has now, up to the most that an index holds.
Result<std::vector<Sighting>> ListBlocks(Gateway& gateway);

}  // namespace kvtier
