#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/connection.h"
#include "net/service.h"

namespace kvtier::net {

/// The blocks of one Offer, from the room that they are given to their commit. Not thread-safe.
class Intake {
 public:
  explicit Intake(Service& service) : service_(service) {}

  /// Answers the offer. It never waits for room, since the connection's last offer holds some:
  /// `held_bytes`.
  Result<> Open(Connection& connection, const Offer& offer, uint64_t held_bytes);
  /// Takes what follows a Delivery, and answers it.
  Result<> Finish(Connection& connection);

  [[nodiscard]] uint64_t reserved_bytes() const { return reserved_bytes_; }
  [[nodiscard]] Deadline deadline() const { return deadline_; }
  /// Tells the tier that the room may stay taken, so that writers do not wait for it.
  void StandAside();

 private:
  enum class Way : uint8_t { kRefused, kRepeat, kInPlace, kStaged };

  void MakeRoom(uint64_t bytes, uint64_t held_bytes);
  Result<> Receive(Connection& connection);
  void Commit();
  void Conclude(uint64_t lost_syncs);

  Service& service_;
  std::optional<Scope> scope_;
  Deadline deadline_;
  uint32_t copies_ = 0;
  // In step with the offer's blocks.
  std::vector<std::string> keys_;
  std::vector<WriteOp> ops_;
  std::vector<Way> ways_;
  std::vector<Fate> fates_;
  std::vector<std::vector<Piece>> pieces_;

  Tier* front_ = nullptr;  // If it was asked for room.
  Allowance::Share share_;
  uint64_t reserved_bytes_ = 0;
  std::optional<Leases> leases_;
  std::optional<Staging::Buffer> buffer_;
};

}  // namespace kvtier::net
