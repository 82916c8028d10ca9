#include "host/election.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "base/log.h"
#include "base/unix_socket.h"
#include "block/identity.h"
#include "host/directory.h"
#include "host/open_pool.h"

namespace kvtier {
namespace {

constexpr auto kDeadOwnerPatience = std::chrono::seconds(10);

/// It leaves the rest of the probes' time to the tiers that do answer.
constexpr auto kMeetingPatience = std::chrono::seconds(3);
constexpr auto kSeatPatience = std::chrono::seconds(2);

std::filesystem::path LockBeside(const std::filesystem::path& socket) {
  return socket.native() + ".lock";
}

/// Whether an owner listens there, or did until it died.
bool SocketExists(const std::filesystem::path& socket) {
  const auto look = [socket] {
    std::error_code error;
    return Result<bool>(is_socket(socket, error));
  };
  return AskAt(socket, Now() + std::chrono::milliseconds(250), look).value_or(false);
}

/// The socket called `name` in each of the drives that can be used.
std::vector<std::filesystem::path> PlacesOn(std::span<const Drive> drives, std::string_view name) {
  const auto prepared = AskDrives(drives, Now() + kMeetingPatience, [](const Drive& drive) {
    return Prepare(drive).and_then([&] { return IdOf(drive.folder()); });
  });
  std::vector<std::filesystem::path> places;
  std::set<FileId> known;  // One directory can have two names.
  for (size_t i = 0; i < drives.size(); ++i) {
    std::error_code error;
    std::filesystem::path place = absolute(drives[i].folder() / name, error);
    // A drive that is slow for this process may have an owner all the same.
    if (prepared[i] ? known.insert(*prepared[i]).second
                    : prepared[i].error().code == ErrorCode::kTimeout && SocketExists(place)) {
      places.push_back(std::move(place));
    }
  }
  return places;
}

/// Configs that name different drives may fall back to one directory, and cannot share a pool
/// there. So each set of drives has a socket of its own in it.
std::string FallbackSocketName(const Config& config) {
  uint64_t drives = 0;
  for (const TierConfig& tier : config.tiers) {
    if (!tier.enabled) continue;
    for (const Drive& drive : DrivesOf(tier)) drives += Hash64(drive.path.native(), 0);
    if (const S3Config& s3 = tier.s3; tier.type == TierType::kS3)
      drives += Hash64(s3.prefix, Hash64(s3.bucket, Hash64(s3.endpoint_url)));
  }
  return drives == 0 ? std::string(kSocketName) : fmt::format("{}-{:016x}", kSocketName, drives);
}

std::vector<std::filesystem::path> PlacesInFolders(const Config& config) {
  std::vector<Drive> drives;
  for (const TierConfig& tier : config.tiers) {
    if (tier.enabled && IsDisk(tier.type))
      std::ranges::move(DrivesOf(tier), std::back_inserter(drives));
  }
  std::vector<std::filesystem::path> places = PlacesOn(drives, kSocketName);
  const auto& fallback = config.fallback_local;
  if (!fallback || !fallback->enabled || IsMemoryOnly(config)) return places;
  const std::string name = FallbackSocketName(config);
  if (places.empty()) return PlacesOn(DrivesOf(*fallback), name);
  // An owner that fell back may not have noticed yet that a drive has come.
  for (const Drive& drive : DrivesOf(*fallback)) {
    std::error_code error;
    std::filesystem::path place = absolute(drive.folder() / name, error);
    if (SocketExists(place)) places.push_back(std::move(place));
  }
  return places;
}

}  // namespace

std::vector<std::filesystem::path> MeetingPlaces(const Config& config) {
  std::vector<std::filesystem::path> places;
  std::error_code error;
  if (!config.host.IsPureClient()) places = PlacesInFolders(config);
  if (config.host.socket.empty()) return places;
  const std::filesystem::path socket = absolute(config.host.socket, error);
  if (!config.host.IsPureClient() && !exists(socket.parent_path(), error))
    (void)MakePrivateDirectory(socket.parent_path());
  std::erase_if(places, [&](const auto& other) {
    return other.filename() == socket.filename() &&
           equivalent(other.parent_path(), socket.parent_path(), error);
  });
  places.insert(places.begin(), socket);
  return places;
}

std::vector<std::filesystem::path> ExistingMeetingPlaces(const Config& config) {
  std::vector<std::filesystem::path> places;
  if (!config.host.socket.empty()) places.push_back(config.host.socket);
  const auto add = [&](const TierConfig& tier, std::string_view name) {
    if (!tier.enabled || !IsDisk(tier.type) || config.host.IsPureClient()) return;
    for (const Drive& drive : DrivesOf(tier)) places.push_back(drive.folder() / name);
  };
  for (const TierConfig& tier : config.tiers) add(tier, kSocketName);
  if (config.fallback_local && !IsMemoryOnly(config))
    add(*config.fallback_local, FallbackSocketName(config));
  std::erase_if(places, [](const auto& place) { return !SocketExists(place); });
  return places;
}

Result<Seat> Seat::Take(const std::filesystem::path& socket, mode_t mode) {
  const std::filesystem::path file = LockBeside(socket);
  auto lock = Descriptor::Open(file, O_RDWR | O_CREAT | O_NOFOLLOW);
  KVTIER_TRY(lock);
  if (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FailErrno("lock", file.native());
    return Fail(ErrorCode::kUnavailable, "another process listens at {}", socket.native());
  }
  Seat seat(socket, *std::move(lock));
  seat.id_ = IdOf(file).value_or(FileId());
  std::error_code absent;
  seat.abandoned_ = is_socket(socket, absent);
  auto listener = Listen(socket, mode);
  KVTIER_TRY(listener);
  seat.listener_ = *std::move(listener);
  return seat;
}

bool Seat::IsAmong(const std::filesystem::path& socket, std::span<const FileId> ids) {
  const Result<FileId> id = IdOf(LockBeside(socket));
  return id && std::ranges::count(ids, *id) > 0;
}

Seat::~Seat() {
  if (!lock_) return;
  // If the folder was deleted and made again, the socket there is another owner's.
  std::error_code error;
  if (is_socket(socket_, error) && equivalent(lock_.path(), LockBeside(socket_), error))
    unlink(socket_.c_str());
  // A child that was forked a moment ago may not have closed its copy of the descriptor yet.
  flock(lock_.get(), LOCK_UN);
}

void Seats::Add(Seat seat) {
  const std::scoped_lock lock(mutex_);
  seats_.push_back(std::move(seat));
  HandOver();
}

std::vector<FileId> Seats::Held() {
  const std::scoped_lock lock(mutex_);
  std::vector<FileId> ids;
  std::ranges::transform(seats_, std::back_inserter(ids), &Seat::id);
  return ids;
}

void Seats::HandListenersTo(std::function<void(Descriptor)> listen) {
  const std::scoped_lock lock(mutex_);
  listen_ = std::move(listen);
  HandOver();
}

void Seats::HandOver() {
  while (listen_ && handed_ < seats_.size()) listen_(seats_[handed_++].TakeListener());
}

Result<std::optional<std::vector<Seat>>> Elect(const Config& config) {
  std::vector<Seat> seats;
  bool named = !config.host.socket.empty();
  for (const std::filesystem::path& place : MeetingPlaces(config)) {
    const auto take = [place] { return Seat::Take(place, S_IRUSR | S_IWUSR); };
    auto seat = named ? take() : AskAt(LockBeside(place), Now() + kSeatPatience, take);
    if (seat) {
      seats.push_back(*std::move(seat));
    } else if (seat.error().code == ErrorCode::kUnavailable) {
      return std::nullopt;
    } else if (named) {
      return Fail(ErrorCode::kConfig, "host.socket: {}", seat.error().message);
    } else {
      Warn("other processes cannot attach: {}", seat.error().message);
    }
    named = false;
  }
  return seats;
}

// The kernel frees a dead process's locks one by one, and its pool's memory in between. A
// directory that was still locked would be skipped, and its blocks missed for a while.
void AwaitDeadOwner(std::span<const Seat> seats) {
  if (std::ranges::none_of(seats, &Seat::abandoned)) return;
  const Deadline patience = Now() + kDeadOwnerPatience;
  for (const Seat& seat : seats) {
    const std::filesystem::path folder = seat.socket().parent_path();
    const auto busy = [&] {
      const Result<> free = AskAt(folder, Now() + kSeatPatience, [folder] {
        return Directory::Lock(folder).map([](const Directory&) {});
      });
      return !free && free.error().code == ErrorCode::kUnavailable;
    };
    if (folder != Directory::FolderFor(folder.parent_path())) continue;
    for (Backoff backoff; busy() && backoff.Wait(patience);) {
    }
  }
}

}  // namespace kvtier
