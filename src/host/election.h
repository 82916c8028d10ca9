#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "host/drive.h"
#include "kvtier/config.h"

// Processes that share a pool meet at a socket in each of its directories, and at `host.socket`.
// Beside each socket is a lock, and the process that has them all is the owner.

namespace kvtier {

inline constexpr std::string_view kSocketName = "socket";

/// Where a config's owner listens, if there is one. It makes the folders that are missing, and
/// leaves out the drives that fail or hang.
std::vector<std::filesystem::path> MeetingPlaces(const Config& config);
/// Those of them that have a socket now. It makes nothing.
std::vector<std::filesystem::path> ExistingMeetingPlaces(const Config& config);

/// The lock beside a socket, and so the right to listen there. The socket goes with it.
class Seat {
 public:
  /// Fails with kUnavailable if another has it.
  static Result<Seat> Take(const std::filesystem::path& socket, mode_t mode);
  /// Whether the seat at `socket` has one of these ids, by whatever name it was taken.
  static bool IsAmong(const std::filesystem::path& socket, std::span<const FileId> ids);
  Seat(Seat&&) = default;
  Seat& operator=(Seat&&) = delete;
  ~Seat();

  /// Clients queue here from the moment that the seat is taken. For one caller.
  Descriptor TakeListener() { return std::move(listener_); }
  /// Whether its last holder died in it.
  [[nodiscard]] bool abandoned() const { return abandoned_; }
  [[nodiscard]] FileId id() const { return id_; }
  [[nodiscard]] const std::filesystem::path& socket() const { return socket_; }

 private:
  Seat(std::filesystem::path socket, Descriptor lock)
      : socket_(std::move(socket)), lock_(std::move(lock)) {}

  std::filesystem::path socket_;
  Descriptor lock_;
  Descriptor listener_;
  FileId id_;
  bool abandoned_ = false;
};

/// An owner's seats, which grow in number as drives join its pool. Thread-safe.
class Seats {
 public:
  explicit Seats(std::vector<Seat> seats) : seats_(std::move(seats)) {}

  void Add(Seat seat);
  std::vector<FileId> Held();
  /// Gives `listen` the listener of each seat, now and as they are added, until it is replaced.
  void HandListenersTo(std::function<void(Descriptor)> listen);

 private:
  void HandOver();

  std::mutex mutex_;
  std::vector<Seat> seats_;
  size_t handed_ = 0;
  std::function<void(Descriptor)> listen_;
};

/// The seats of all the meeting places that can be used, or nothing if another process has one.
Result<std::optional<std::vector<Seat>>> Elect(const Config& config);

/// Waits for the directories of an owner that died in one of these seats to be free.
void AwaitDeadOwner(std::span<const Seat> seats);

}  // namespace kvtier
