#pragma once

#include <memory>

#include "kvtier/config.h"
#include "object/object_store.h"

namespace kvtier {

/// A directory store that checks its mount's protocol, and applies the settings that need ONTAP's
/// management API.
std::unique_ptr<ObjectStore> MakeOntapStore(const TierConfig& tier);

}  // namespace kvtier
