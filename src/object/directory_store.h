#pragma once

#include <functional>
#include <memory>

#include "kvtier/config.h"
#include "object/directory/root.h"
#include "object/object_store.h"

namespace kvtier {

/// A file for each object, under the tier's path: for `nfs`, and disk types on a network path.
std::unique_ptr<ObjectStore> MakeDirectoryStore(const TierConfig& tier);

/// Opens the store's folder at each Connect(), or says why it is not to be used.
using RootOpener = std::function<Result<Root>(Deadline deadline)>;

std::unique_ptr<ObjectStore> MakeDirectoryStore(RootOpener open_root);

}  // namespace kvtier
