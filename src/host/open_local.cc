#include "host/open_local.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/thread.h"
#include "device/gpu_device.h"
#include "device/memory_device.h"
#include "host/quotas.h"
#include "host/raw_drive.h"
#include "host/renames.h"
#include "tier/extent_tier.h"
#include "tier/inventory.h"

namespace kvtier {
namespace {

/// A drive with less than this above its floor has no room worth opening it for.
constexpr uint64_t kMinRoomBytes = 5 * kMiB;

/// Sends a few bytes to the device and fetches them back. Unlike fsync(), this waits for no
/// journal, and so for none of the filesystem's other writers.
Result<> RoundTrip(const std::filesystem::path& path) {
  // A drive that is only full can still be read, and can evict.
  const auto fail = [&](std::string_view action) {
    return errno == ENOSPC || errno == EDQUOT ? Result<>() : FailErrno(action, path.native());
  };
  const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (fd < 0) return fail("create");
  const Descriptor file(fd);
  const std::string sent = std::to_string(WallNanoseconds());
  constexpr int kToDevice =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  if (write(fd, sent.data(), sent.size()) < 0 || sync_file_range(fd, 0, 0, kToDevice) != 0)
    return fail("write");
  posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  std::string got(sent.size(), '\0');
  if (pread(fd, got.data(), got.size(), 0) < 0) return fail("read");
  if (got == sent) return {};
  return Fail(ErrorCode::kIo, "{} did not read back as it was written", path.native());
}

Result<OpenedDrive> BindRaw(const Drive& drive, OpenedDrive opened) {
  auto manifest = Manifest::Open(opened.directory.manifest_file());
  KVTIER_TRY(manifest);
  KVTIER_TRY(Bind(drive, opened.label, opened.directory, **manifest));
  opened.manifest = *std::move(manifest);
  return opened;
}

/// Finishes opening the raw drives that have no manifest yet. None of their folders is changed
/// until all have been looked at, since one drive's may hold another's files.
std::vector<Result<OpenedDrive>> SettleStrays(std::span<const Drive> drives,
                                              std::vector<Result<OpenedDrive>> opened,
                                              Deadline deadline) {
  struct Strays {
    std::vector<Drive> drives;
    std::vector<OpenedDrive> opened;
  };
  const auto strays = std::make_shared<Strays>();
  std::vector<bool> is_stray(drives.size());
  for (size_t i = 0; i < drives.size(); ++i) {
    if (!opened[i] || opened[i]->manifest) continue;
    is_stray[i] = true;
    strays->drives.push_back(drives[i]);
    strays->opened.push_back(*std::move(opened[i]));
  }
  if (strays->drives.empty()) return opened;
  // A drive that is silent has used up the time.
  deadline = std::max(deadline, Now() + 2 * kGlancePatience);
  const Result<> fetched = AskDrive(strays->drives.front(), deadline, [strays](const Drive&) {
    Survive("moving a drive's files", [&] { FetchFiles(strays->drives, strays->opened); });
    return Result<>();
  });
  const auto bind = [strays, fetched](const Drive& drive) -> Result<OpenedDrive> {
    KVTIER_TRY(fetched);
    const auto own = std::ranges::find(strays->drives, drive.state, &Drive::state);
    return BindRaw(drive, std::move(strays->opened[own - strays->drives.begin()]));
  };
  auto bound = AskDrives(strays->drives, deadline, bind);
  std::vector<Result<OpenedDrive>> all;
  all.reserve(drives.size());
  for (size_t i = 0, next = 0; i < drives.size(); ++i)
    all.push_back(std::move(is_stray[i] ? bound[next++] : opened[i]));
  return all;
}

/// Owns all that it uses, since its thread may be abandoned.
struct DriveOpening {
  Result<OpenedDrive> operator()(const Drive& drive) const {
    KVTIER_TRY(Prepare(drive));
    auto seat = TakeSeat(drive.folder() / kSocketName);
    KVTIER_TRY(seat);
    auto directory = Directory::Open(drive.directory());
    KVTIER_TRY(directory);
    KVTIER_TRY(ProbeFolder(directory->folder()));
    if (drive.raw()) return OpenRaw(drive, *std::move(seat), *std::move(directory));
    auto device = open_file(directory->blocks_file(), drive.direct_io);
    KVTIER_TRY(device);
    if (needs_room) KVTIER_TRY(CheckRoom(drive, (*device)->FreeBytes()));
    auto manifest = Manifest::Open(directory->manifest_file());
    KVTIER_TRY(manifest);
    return OpenedDrive{*std::move(seat), *std::move(directory), *std::move(device),
                       *std::move(manifest), drive.path};
  }

  static Result<OpenedDrive> OpenRaw(const Drive& drive, std::optional<Seat> seat,
                                     Directory directory) {
    const auto label = OpenFormatted(drive, RawAccess::kClaim);
    KVTIER_TRY(label);
    OpenedDrive opened{std::move(seat), std::move(directory), (*label)->device(),
                       nullptr,         drive.path,           *label};
    if (!CurrencyOf(**label, drive.folder()).any()) return opened;  // For SettleStrays().
    return BindRaw(drive, std::move(opened));
  }

  /// A folder that cannot hold a socket is used without one, as at an election.
  [[nodiscard]] Result<std::optional<Seat>> TakeSeat(const std::filesystem::path& socket) const {
    if (!seats_held || Seat::IsAmong(socket, *seats_held)) return std::nullopt;
    auto seat = Seat::Take(socket, S_IRUSR | S_IWUSR);
    if (seat) return *std::move(seat);
    if (seat.error().code == ErrorCode::kUnavailable) return tl::unexpected(seat.error());
    return std::nullopt;
  }

  decltype(Environment::open_file) open_file;
  std::optional<std::vector<FileId>> seats_held;
  bool needs_room;
};

}  // namespace

Result<> ProbeFolder(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "probe";
  Result<> probed = RoundTrip(file);
  if (unlink(file.c_str()) != 0 && errno != ENOENT && probed)
    return FailErrno("delete", file.native());
  return probed;
}

Result<> CheckRoom(const Drive& drive, uint64_t free_bytes) {
  struct stat file{};
  if (free_bytes >= drive.min_free_bytes + kMinRoomBytes ||
      (stat((drive.folder() / "blocks").c_str(), &file) == 0 && file.st_blocks > 0)) {
    return {};
  }
  return Fail(ErrorCode::kIo, "{} has {:.3g} GiB free, and min_free_gb keeps {:.3g} free",
              drive.path.native(), static_cast<double>(free_bytes) / kGiB,
              static_cast<double>(drive.min_free_bytes) / kGiB);
}

LocalOpener::LocalOpener(Config config, Environment environment)
    : config_(std::move(config)),
      environment_(std::move(environment)),
      workers_(MakeCopyWorkers(config_)) {}

Result<> LocalOpener::OpenMemory(const TierConfig& tier, TierParts& parts) const {
  if (!tier.stands_in_for.empty()) {
    Warn("tier \"{}\" is kept in memory, since kvtier has no {} transport", tier.name,
         tier.stands_in_for);
  }
  if (const auto ram = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
      tier.type == TierType::kMemory && tier.capacity_bytes > ram) {
    Warn("tier \"{}\" is larger than this host's {} GiB of memory; lower its capacity_gb",
         tier.name, ram / kGiB);
  }
  const uint64_t size = Limits::For(tier).hard_bytes;
  auto device = tier.type == TierType::kHbm ? OpenGpuDevice(size, tier)
                                            : OpenMemoryDevice(size, tier, !IsPrivate(config_));
  if (device) {
    AddVolume("memory", *std::move(device), nullptr, parts);
  } else if (device.error().code == ErrorCode::kConfig) {
    return Fail(ErrorCode::kConfig, "tier \"{}\": {}", tier.name, device.error().message);
  } else {
    parts.AddProblem(device.error());
  }
  return {};
}

std::vector<Result<OpenedDrive>> LocalOpener::OpenDrives(std::span<const Drive> drives, bool seated,
                                                         Deadline deadline) const {
  // A lone tier is kept in the hope of room, since the store could not open without it.
  const bool alone = config_.tiers.size() == 1 && !config_.fallback_local;
  DriveOpening opening{environment_.open_file, std::nullopt, !alone};
  if (const auto seats = environment_.seats.lock(); seats && seated)
    opening.seats_held = seats->Held();
  return SettleStrays(drives, AskDrives(drives, deadline, opening), deadline);
}

Directory LocalOpener::Keep(OpenedDrive drive, TierParts& parts) const {
  if (const auto seats = environment_.seats.lock(); seats && drive.seat)
    seats->Add(*std::move(drive.seat));
  parts.folders.emplace_back(drive.directory.folder());
  AddVolume(drive.path.native(), std::move(drive.device), std::move(drive.manifest), parts);
  parts.volumes.back()->label = std::move(drive.label);
  return std::move(drive.directory);
}

void LocalOpener::AddVolume(const std::string& name, std::shared_ptr<Device> device,
                            std::unique_ptr<Manifest> manifest, TierParts& parts) const {
  parts.volumes.push_back(std::make_unique<Volume>(name, std::move(device), std::move(manifest),
                                                   config_.circuit_breaker, environment_.clock));
}

std::unique_ptr<Tier> LocalOpener::MakeTier(const TierConfig& tier, Volumes volumes,
                                            bool behind_memory, RemovalLog& log) const {
  return MakeExtentTier(
      {.config = tier,
       .volumes = std::move(volumes),
       .policy = PolicyFactoryFor(config_.eviction_policy),
       .quotas = QuotasOn(tier, config_),
       .grace = {Seconds(config_.shared_evict_grace_s), environment_.clock},
       .workers = workers_,
       .page_cache = tier.page_cache && !behind_memory,
       .stall = Seconds(config_.timeouts.call_s),
       .is_current =
           [&log](ScopeStamp stamp) { return log.Generation(stamp.id) == stamp.generation; },
       .clock = environment_.clock});
}

}  // namespace kvtier
