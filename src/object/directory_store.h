#pragma once

#include <functional>
#include <memory>

#include "kvtier/config.h"
#include "object/directory/root.h"
#include "object/object_store.h"

namespace kvtier {

/// A file for each object, under the tier's path: for `nfs`, and disk types on a network path.
std::unique_ptr<ObjectStore> MakeDirectoryStore(const TierConfig& tier);

/// Says at each Connect() where the store is, or why it is not to be used.
using SiteFinder = std::function<Result<Site>(Deadline deadline)>;

std::unique_ptr<ObjectStore> MakeDirectoryStore(SiteFinder find_site);

}  // namespace kvtier
