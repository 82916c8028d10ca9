#include "object/directory/root.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "object/directory/folders.h"

namespace kvtier {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRootName = "kvtier-objects-1";

/// An NFS client opens a folder that another host has deleted, until it asks about the parent.
Result<NearestFolder> OpenNearestAfresh(const fs::path& path) {
  auto nearest = OpenNearestFolder(path);
  if (!nearest || Refresh(nearest->folder) || !path.has_relative_path()) return nearest;
  (void)OpenNearestAfresh(path.parent_path());
  return OpenNearestFolder(path);
}

/// The id of the mount at `point`.
Result<uint64_t> RequireMountPoint(const fs::path& point) {
  const auto nearest = OpenNearestFolder(point);
  KVTIER_TRY(nearest);
  const auto mounts = MountsUnder(nearest->folder);
  KVTIER_TRY(mounts);
  std::error_code error;
  if (nearest->missing != "." || mounts->empty() || mounts->front().type == "autofs" ||
      mounts->front().point != read_symlink(nearest->folder.path(), error)) {
    return Fail(ErrorCode::kUnavailable, "{} is not a mount point; mount it first", point.native());
  }
  return mounts->front().id;
}

}  // namespace

Result<Site> FindSite(const fs::path& path, const fs::path& mount) {
  const auto required = mount.empty() ? Result<uint64_t>(0) : RequireMountPoint(mount);
  KVTIER_TRY(required);
  auto nearest = OpenNearestAfresh(path);
  KVTIER_TRY(nearest);
  const auto mounts = MountsUnder(nearest->folder);
  KVTIER_TRY(mounts);
  if (mount.empty()) {
    if (mounts->empty() || !mounts->front().IsNetwork()) {
      return Fail(ErrorCode::kUnavailable,
                  "{} is not on a network filesystem; mount the export, or set `mount` to the "
                  "mount point of the filesystem that you mean",
                  path.native());
    }
  } else if (std::ranges::count(*mounts, *required, &Mount::id) == 0) {
    return Fail(ErrorCode::kUnavailable, "{} is not on the filesystem that is mounted at {}",
                path.native(), mount.native());
  }
  return Site{path, std::move(*nearest), mounts->front()};
}

Result<Site> FindSite(const TierConfig& tier) {
  return FindSite(tier.paths.empty() ? tier.mount : tier.paths.front(), tier.mount);
}

Result<Root> OpenRoot(Site site) {
  Root root{site.path / kRootName, std::move(site.nearest.folder), std::move(site.mount)};
  const auto fail = [&](std::string_view action, int error) {
    return Fail(ErrorCode::kIo, "cannot {} {}: {}{}", action, root.path.native(), ErrnoText(error),
                error == EACCES || error == EPERM ? AdviseOnAccess(root.folder) : "");
  };
  for (const fs::path& part : site.nearest.missing / kRootName) {
    if (part.empty() || part == ".") continue;
    if (part == "..") return fail("create", ENOENT);  // It could lead off the mount.
    auto next = EnterFolder(root.folder, part.native(), IfMissing::kCreate);
    if (!next) return fail("create", next.error());
    root.folder = std::move(*next);
  }
  // Looking anything up in it asks the server for the right to.
  if (const auto inside = Inspect(root.folder, ".", AT_STATX_FORCE_SYNC); !inside) {
    return fail("use", inside.error());
  }
  return root;
}

std::string AdviseOnAccess(const Descriptor& folder) {
  const auto info = Inspect(folder, "", AT_STATX_DONT_SYNC);
  if (!info) return "";
  return fmt::format(
      "; the folder belongs to user {} with mode {:04o}, and this process is user {}. Every host "
      "must reach the server as one user who may write there{}",
      info->stx_uid, info->stx_mode & ALLPERMS, geteuid(),
      geteuid() == 0 ? ", and an export with root_squash turns root into nobody" : "");
}

}  // namespace kvtier
