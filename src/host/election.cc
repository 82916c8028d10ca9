#include "host/election.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/filesystem.h"
#include "base/log.h"
#include "base/unix_socket.h"
#include "block/identity.h"
#include "host/directory.h"
#include "host/open_shared.h"

namespace kvtier {
namespace {

constexpr auto kDeadOwnerPatience = std::chrono::seconds(10);

/// The kernel frees a dead process's locks one by one, and its pool's memory in between. A
/// directory that was still locked would be skipped for as long as the successor ran.
void AwaitDirectories(const std::vector<std::filesystem::path>& places) {
  const Deadline patience = Now() + kDeadOwnerPatience;
  for (const std::filesystem::path& place : places) {
    const std::filesystem::path folder = place.parent_path();
    const auto busy = [&] {
      const Result<Directory> locked = Directory::Lock(folder);
      return !locked && locked.error().code == ErrorCode::kUnavailable;
    };
    if (folder != Directory::FolderFor(folder.parent_path())) continue;
    for (Backoff backoff; busy() && backoff.Wait(patience);) {
    }
  }
}

/// Configs that name different drives may fall back to one directory, and cannot share a pool
/// there. So each set of drives has a socket of its own in it.
std::string FallbackSocketName(const Config& config) {
  uint64_t drives = 0;
  for (const TierConfig& tier : config.tiers) {
    if (!tier.enabled) continue;
    for (const std::filesystem::path& path : tier.paths) drives += Hash64(path.native(), 0);
    if (const S3Config& s3 = tier.s3; tier.type == TierType::kS3)
      drives += Hash64(s3.prefix, Hash64(s3.bucket, Hash64(s3.endpoint_url)));
  }
  return drives == 0 ? "socket" : fmt::format("socket-{:016x}", drives);
}

}  // namespace

std::vector<std::filesystem::path> MeetingPlaces(const Config& config) {
  std::vector<std::filesystem::path> places;
  std::error_code error;
  const auto add = [&](const TierConfig& tier) {
    for (const std::filesystem::path& path : tier.paths) {
      if (!tier.enabled || KeepsObjects(tier) || !Directory::Prepare(path)) continue;
      const std::filesystem::path folder = absolute(Directory::FolderFor(path), error);
      // One directory can have two names.
      if (std::ranges::none_of(places, [&](const auto& other) {
            return equivalent(other.parent_path(), folder, error);
          })) {
        places.push_back(folder / "socket");
      }
    }
  };
  if (!config.host.IsPureClient()) {
    std::ranges::for_each(config.tiers, add);
    if (places.empty() && config.fallback_local && !IsMemoryOnly(config)) {
      add(*config.fallback_local);
      for (std::filesystem::path& place : places)
        place.replace_filename(FallbackSocketName(config));
    }
  }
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

Result<Seat> Seat::Take(const std::filesystem::path& socket, mode_t mode) {
  const std::filesystem::path file = socket.native() + ".lock";
  auto lock = Descriptor::Open(file, O_RDWR | O_CREAT | O_NOFOLLOW);
  KVTIER_TRY(lock);
  if (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FailErrno("lock", file.native());
    return Fail(ErrorCode::kUnavailable, "another process listens at {}", socket.native());
  }
  Seat seat(socket, *std::move(lock));
  std::error_code absent;
  seat.abandoned_ = is_socket(socket, absent);
  auto listener = Listen(socket, mode);
  KVTIER_TRY(listener);
  seat.listener_ = *std::move(listener);
  return seat;
}

Seat::~Seat() {
  if (!lock_) return;
  // If the folder was deleted and made again, the socket there is another owner's.
  std::error_code error;
  if (is_socket(socket_, error) && equivalent(lock_.path(), socket_.native() + ".lock", error))
    unlink(socket_.c_str());
  // A child that was forked a moment ago may not have closed its copy of the descriptor yet.
  flock(lock_.get(), LOCK_UN);
}

Result<std::optional<std::vector<Seat>>> Elect(const Config& config) {
  std::vector<Seat> seats;
  bool named = !config.host.socket.empty();
  const std::vector<std::filesystem::path> places = MeetingPlaces(config);
  for (const std::filesystem::path& place : places) {
    auto seat = Seat::Take(place, S_IRUSR | S_IWUSR);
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
  if (std::ranges::any_of(seats, &Seat::abandoned)) AwaitDirectories(places);
  return seats;
}

}  // namespace kvtier
