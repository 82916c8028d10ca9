#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "host/protocol/messages.h"
#include "host/server/allowance.h"
#include "pool/session.h"

namespace kvtier {

/// An attached store, as the owner sees it. It lasts until the last of its connections closes, and
/// so do its views and reservations. Thread-safe.
class Guest {
 public:
  Guest(const std::shared_ptr<Pool>& pool, std::string tenant, std::string name_space, bool trusted,
        pid_t process = 0);

  /// The most of a memory tier that one guest's gets and puts may keep pinned or reserved.
  static uint64_t TransferCap(const Pool& pool);

  /// Whether it is the owner's own user, and so may map the pool.
  [[nodiscard]] bool trusted() const { return trusted_; }
  [[nodiscard]] const std::string& tenant() const { return tenant_; }
  [[nodiscard]] TimePoint arrived() const { return arrived_; }
  ClientStats Describe();
  Session& session() { return session_; }
  Allowance& transfers() { return transfers_; }
  /// For the blocks that its gets keep pinned on drives.
  Allowance& disk_reads() { return disk_reads_; }

  /// Returns the hold's number, which is never 0.
  uint64_t Keep(std::unique_ptr<Hold> hold);
  /// Null for a number that it does not have.
  std::vector<std::unique_ptr<Hold>> Take(std::span<const uint64_t> numbers);

  wire::Verdict Flush(uint64_t losses_seen);

 private:
  const std::string tenant_;
  const bool trusted_;
  const pid_t process_;
  const std::string shown_name_space_;
  const TimePoint arrived_ = Now();
  Session session_;
  Allowance transfers_;
  Allowance disk_reads_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::unique_ptr<Hold>> holds_;
  uint64_t last_number_ = 0;
  wire::Verdict last_loss_;
};

}  // namespace kvtier
