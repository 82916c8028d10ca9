#pragma once

#include <filesystem>
#include <string>

#include "base/descriptor.h"
#include "base/mounts.h"
#include "kvtier/config.h"
#include "kvtier/status.h"

namespace kvtier {

/// Where a directory store's root is or would be, on a mount that has been checked. All later work
/// is relative to the descriptor, so none of it can land on what an unmount uncovers.
struct Site {
  std::filesystem::path path;  ///< The tier's.
  NearestFolder nearest;
  Mount mount;  ///< The one that `nearest` is on.
};

/// Fails unless `mount` is a mount point that holds `path` or, if it is empty, `path` is on a
/// network filesystem. It creates nothing.
Result<Site> FindSite(const std::filesystem::path& path, const std::filesystem::path& mount);
Result<Site> FindSite(const TierConfig& tier);

/// A directory store's own folder.
struct Root {
  std::filesystem::path path;
  Descriptor folder;  ///< Opened with O_PATH.
  Mount mount;
};

/// Creates what is missing of the tier's path, and the root in it.
Result<Root> OpenRoot(Site site);

/// Says what to do about EACCES or EPERM in `folder`, starting with a separator.
std::string AdviseOnAccess(const Descriptor& folder);

}  // namespace kvtier
