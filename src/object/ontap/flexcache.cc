#include "object/ontap/flexcache.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/mount_patience.h"
#include "object/directory/folders.h"
#include "object/directory/publisher.h"
#include "object/ontap/export.h"
#include "object/ontap/protocol.h"

namespace kvtier {
namespace {

namespace fs = std::filesystem;

constexpr auto kMountPatience = std::chrono::milliseconds(500);

struct TimedRoot {
  Root root;
  std::chrono::nanoseconds round_trip;
};

std::chrono::nanoseconds TimeRoundTrip(const Descriptor& folder) {
  constexpr int kSamples = 3;
  auto least = std::chrono::nanoseconds::max();
  for (int i = 0; i < kSamples; ++i) {
    const TimePoint start = Now();
    if (Refresh(folder)) least = std::min(least, Now() - start);
  }
  return least;
}

/// Where `folder` could be under a mount of `mounted`, if one of `junctions` caches its volume.
/// That volume may be in another cluster, so any tail of the path may be the part inside it.
std::vector<fs::path> PossiblePlaces(const fs::path& folder, const fs::path& mounted,
                                     const std::vector<fs::path>& junctions) {
  std::vector<fs::path> places;
  for (const fs::path& junction : junctions) {
    fs::path tail;
    for (fs::path head = folder; head.has_relative_path(); head = head.parent_path()) {
      tail = tail.empty() ? head.filename() : head.filename() / tail;
      if (auto place = Below(mounted, junction / tail)) places.push_back(std::move(*place));
    }
  }
  return places;
}

/// The one of `places` that shows `witness`, and may be written.
std::optional<TimedRoot> FindWitness(const fs::path& point, const std::vector<fs::path>& places,
                                     const std::string& witness) {
  const auto top = FindSite(point, point);
  if (!top) return std::nullopt;
  for (const fs::path& place : places) {
    auto folder = EnterFolders(top->nearest.folder, place.native(), IfMissing::kFail);
    if (!folder || !Inspect(*folder, witness.c_str(), AT_STATX_FORCE_SYNC)) continue;
    // An export policy can make a cache read-only, and the mount's flags do not show that.
    if (utimensat(folder->get(), witness.c_str(), nullptr, AT_SYMLINK_NOFOLLOW) != 0) continue;
    const auto mounts = MountsUnder(*folder);
    if (!mounts || mounts->empty()) continue;
    const auto round_trip = TimeRoundTrip(*folder);
    return TimedRoot{{point / place, std::move(*folder), mounts->front()}, round_trip};
  }
  return std::nullopt;
}

}  // namespace

Result<std::optional<Root>> FindNearestFlexCache(OntapRest& rest, const Root& origin,
                                                 NfsProtocol protocol, Deadline deadline) {
  const auto folder = ExportOf(origin);
  if (!folder) return Fail(ErrorCode::kConfig, "{} is not on NFS", origin.path.native());
  const auto junctions = rest.FlexCacheJunctions(deadline);
  KVTIER_TRY(junctions);
  const auto mounts = ReadMounts();
  KVTIER_TRY(mounts);

  // Names can mislead, but a clone, a snapshot or another volume's cache lacks a file this new.
  const std::string witness = Publisher(false).NewDraftName();
  if (const auto made = OpenIn(origin.folder, witness.c_str(), O_WRONLY | O_CREAT); !made) {
    return FailErrno("write in", origin.path.native(), made.error());
  }
  std::optional<TimedRoot> best;
  for (const Mount& mount : *mounts) {
    const auto mounted = ExportOf(mount);
    if (!mounted || ProtocolShortfall(protocol, mount) || Now() >= deadline) continue;
    const auto places = PossiblePlaces(folder->path, mounted->path, *junctions);
    if (places.empty()) continue;
    auto answer = AskMount(
        mount.point, std::min(deadline, Now() + kMountPatience),
        [point = mount.point, places, witness] { return FindWitness(point, places, witness); });
    if (answer && *answer && (!best || (*answer)->round_trip < best->round_trip)) {
      best = std::move(*answer);
    }
  }
  (void)unlinkat(origin.folder.get(), witness.c_str(), 0);

  if (!best) {
    return Fail(ErrorCode::kUnavailable,
                "no FlexCache that is mounted on this host shows {} and takes writes",
                origin.path.native());
  }
  if (best->root.mount.id == origin.mount.id ||
      TimeRoundTrip(origin.folder) < best->round_trip / 2) {
    return std::nullopt;
  }
  return std::move(best->root);
}

}  // namespace kvtier
