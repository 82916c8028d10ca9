#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "base/counter.h"
#include "kvtier/config.h"
#include "kvtier/stats.h"
#include "pool/hold.h"
#include "pool/reader.h"
#include "pool/removal_log.h"
#include "pool/stack.h"
#include "pool/writer.h"

namespace kvtier {

/// A tier of the config, as it turned out.
struct TierSlot {
  /// Null if it is disabled or was skipped.
  std::shared_ptr<Tier> tier;
  /// Its name, type and capacity and, unless it opened whole, its state and the reason.
  TierStats notice;
};

/// What all the namespaces of one set of tiers share. Sessions do the work. Thread-safe.
class Pool {
 public:
  /// At least one slot must have a tier. `log` is destroyed after the persistent tiers.
  Pool(const Config& config, std::vector<TierSlot> slots, std::unique_ptr<RemovalLog> log);

  void CountLookup(uint64_t keys, uint64_t hits);
  void CountReads(std::span<const Status> statuses) { Count(statuses, reads_); }
  void CountWrites(std::span<const Status> statuses) { Count(statuses, writes_); }
  Stats GetStats();

  /// Why the store is in memory alone though its config has a disk; empty otherwise.
  [[nodiscard]] const std::string& disk_problem() const { return disk_problem_; }
  /// The capacity of the first memory tier, or 0.
  [[nodiscard]] uint64_t memory_bytes() const { return memory_bytes_; }
  [[nodiscard]] const Timeouts& timeouts() const { return timeouts_; }
  RemovalLog& log() { return *log_; }
  Stack& stack() { return stack_; }
  Reader& reader() { return reader_; }
  Writer& writer() { return writer_; }
  [[nodiscard]] const std::shared_ptr<HoldBudget>& hold_budget() const { return hold_budget_; }
  /// Rises with each clear, which tells sessions to look at their generation again.
  std::atomic<uint64_t>& clears() { return clears_; }

 private:
  using ByStatus = std::array<Counter, static_cast<size_t>(Status::kIoError) + 1>;
  static void Count(std::span<const Status> statuses, ByStatus& counters);

  const Timeouts timeouts_;
  const std::unique_ptr<RemovalLog> log_;
  const std::vector<TierSlot> slots_;
  const uint64_t memory_bytes_;
  const std::string disk_problem_;
  Stack stack_;
  Reader reader_;
  Writer writer_;
  const std::shared_ptr<HoldBudget> hold_budget_;
  std::atomic<uint64_t> clears_ = 0;
  Counter lookup_keys_;
  Counter lookup_hits_;
  ByStatus reads_;
  ByStatus writes_;
};

}  // namespace kvtier
