#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/descriptor.h"
#include "kvtier/config.h"

// Processes that share a pool meet at a socket in each of its directories, and at `host.socket`.
// Beside each socket is a lock, and the process that has them all is the owner.

namespace kvtier {

/// Where a config's owner listens, if there is one. It makes the folders that are missing.
std::vector<std::filesystem::path> MeetingPlaces(const Config& config);

/// The lock beside a socket, and so the right to listen there. The socket goes with it.
class Seat {
 public:
  /// Fails with kUnavailable if another has it.
  static Result<Seat> Take(const std::filesystem::path& socket, mode_t mode);
  Seat(Seat&&) = default;
  Seat& operator=(Seat&&) = delete;
  ~Seat();

  /// Clients queue here from the moment that the seat is taken. For one caller.
  Descriptor TakeListener() { return std::move(listener_); }
  /// Whether its last holder died in it.
  [[nodiscard]] bool abandoned() const { return abandoned_; }

 private:
  Seat(std::filesystem::path socket, Descriptor lock)
      : socket_(std::move(socket)), lock_(std::move(lock)) {}

  std::filesystem::path socket_;
  Descriptor lock_;
  Descriptor listener_;
  bool abandoned_ = false;
};

/// The seats of all the meeting places that can be used, or nothing if another process has one.
Result<std::optional<std::vector<Seat>>> Elect(const Config& config);

}  // namespace kvtier
