#pragma once

#include <optional>
#include <vector>

#include "host/server/lent_blocks.h"
#include "net/connection.h"
#include "net/service.h"

namespace kvtier::net {

/// The answer to one Query, and the pins that it needs. Not thread-safe.
class Shipment {
 public:
  explicit Shipment(Service& service) : service_(service), pins_(service.pool.stack()) {}

  /// Its connection's other shipments pin `held_bytes`.
  Result<> Send(Connection& connection, const Query& request, uint64_t held_bytes);

  /// Whether the socket was given the pool's own pages. If so, this must live until the reader has
  /// taken them or closed its end, or it could be sent the next blocks to lie there.
  [[nodiscard]] bool lent() const { return lent_; }
  [[nodiscard]] uint64_t pinned_bytes() const { return pinned_bytes_; }
  /// Tells the tiers that the pins may last, so that writers do not wait for them.
  void StandAside();

 private:
  struct Item {
    const Want* want = nullptr;
    Digest digest;
    uint64_t size = 0;  ///< 0 if it was not there at first sight.
    Finding finding = Finding::kAbsent;
    Runs runs;
    std::vector<Piece> pieces;  ///< They hold at least the runs.
    ReadOp read;
    bool staged = false;
  };

  void Survey(const Scope& scope, const Query& request);
  void Pin(const Scope& scope, Deadline deadline);
  void Stage(const Scope& scope, Deadline deadline);
  void Read(Tier& tier, const Scope* scope, std::span<const size_t> indices, Deadline deadline);
  void Report();
  Result<> Transmit(Connection& connection, Deadline deadline);

  Service& service_;
  std::vector<Item> items_;
  Allowance::Share share_;
  LentBlocks pins_;  // In step with the items.
  std::optional<Staging::Buffer> buffer_;
  uint64_t pinned_bytes_ = 0;
  bool lent_ = false;
};

/// Verifies this host's copies of blocks that a reader found damaged, which drops any that are.
Result<> Recheck(Service& service, const Doubt& doubt);

}  // namespace kvtier::net
