#include "host/drive.h"

#include <mntent.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/filesystem.h"
#include "base/mounts.h"
#include "block/identity.h"
#include "device/bdev.h"
#include "host/directory.h"
#include "object/directory/root.h"

namespace kvtier {
namespace {

bool IsBelow(const std::filesystem::path& path, const std::filesystem::path& point) {
  const std::filesystem::path rest = path.lexically_relative(point);
  return point.has_relative_path() && !rest.empty() && *rest.begin() != "..";
}

std::vector<std::filesystem::path> FstabPoints() {
  std::vector<std::filesystem::path> points;
  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent(_PATH_MNTTAB, "re"), endmntent);
  mntent entry{};
  std::array<char, 8192> line{};
  while (table && getmntent_r(table.get(), &entry, line.data(), line.size()) != nullptr)
    points.emplace_back(entry.mnt_dir);
  return points;
}

/// A device's folder goes by its name alone, so that removals can be noted there while it is out.
std::filesystem::path StateFor(const TierConfig& tier, const std::filesystem::path& name) {
  constexpr size_t kMaxShownBytes = 64;
  std::error_code error;
  const std::string whole = tier.spdk ? name : absolute(name, error);
  return tier.state_dir / fmt::format("{}-{:016x}",
                                      name.filename().native().substr(0, kMaxShownBytes),
                                      Hash64(whole));
}

}  // namespace

std::filesystem::path Drive::folder() const { return Directory::FolderFor(directory()); }

std::vector<Drive> DrivesOf(const TierConfig& tier) {
  std::vector<Drive> drives;
  drives.reserve(tier.paths.size());
  for (const std::filesystem::path& path : tier.paths) {
    drives.push_back({.path = path,
                      .mount = tier.mount,
                      .direct_io = tier.direct_io,
                      .min_free_bytes = tier.min_free_bytes,
                      .state = tier.raw ? StateFor(tier, path) : ""});
  }
  if (!tier.spdk) return drives;
  for (const std::string& bdev : BdevsOf(*tier.spdk)) {
    // A bdev's name says little of which drive it is.
    const size_t index = drives.size();
    const bool at_address = tier.spdk->bdevs.empty() || tier.spdk->pci.size() == 1;
    const std::string name =
        at_address ? fmt::format("spdk:{}@{}", bdev,
                                 tier.spdk->pci[std::min(index, tier.spdk->pci.size() - 1)])
                   : "spdk:" + bdev;
    drives.push_back(
        {.path = name, .state = StateFor(tier, name), .spdk = tier.spdk, .bdev = bdev});
  }
  return drives;
}

Result<> CheckMounted(const Drive& drive) {
  if (!drive.mount.empty()) return FindSite(drive.path, drive.mount).map([](const Site&) {});
  // Without `mount` there is only a guess, which must not take a store out of use.
  std::error_code error;
  if (exists(drive.folder(), error)) return {};
  const std::filesystem::path spelled = absolute(drive.directory(), error);
  const std::filesystem::path resolved = weakly_canonical(spelled, error);
  const auto is_missing = [&](const std::filesystem::path& point) {
    return (IsBelow(spelled, point) || IsBelow(resolved, point)) && !FindSite(point, point);
  };
  if (is_missing(drive.earlier_mount))
    return Fail(ErrorCode::kIo, "{} is no longer mounted", drive.earlier_mount.native());
  for (const std::filesystem::path& point : FstabPoints()) {
    if (!is_missing(point)) continue;
    return Fail(ErrorCode::kIo,
                "{} is in " _PATH_MNTTAB
                " but is not mounted; mount it, or set \"mount: /\" to use the disk under it",
                point.native());
  }
  return {};
}

Result<> Prepare(const Drive& drive) {
  // A dead export would hang the check, and is refused without it.
  if (!IsOnNetworkFilesystem(drive.folder())) KVTIER_TRY(CheckMounted(drive));
  Result<> prepared = Directory::Prepare(drive.directory());
  std::error_code error;
  if (!prepared && !IsOnNetworkFilesystem(drive.path) && !drive.raw() &&
      (is_block_file(drive.path, error) || is_character_file(drive.path, error)))
    prepared.error().message += "; if it is a drive, set \"raw: true\"";
  return prepared;
}

std::filesystem::path MountPointAbove(const std::filesystem::path& path) {
  std::filesystem::path deepest;
  for (const Mount& mount : ReadMounts().value_or(std::vector<Mount>())) {
    if (IsBelow(path, mount.point)) deepest = std::max(deepest, mount.point);
  }
  return deepest;
}

Result<FileId> IdOf(const std::filesystem::path& file) {
  struct stat info{};
  if (stat(file.c_str(), &info) != 0) return FailErrno("inspect", file.native());
  return FileId(info.st_dev, info.st_ino);
}

}  // namespace kvtier
