#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/counter.h"
#include "kvtier/stats.h"
#include "kvtier/status.h"

namespace kvtier {

/// Counts the outcomes of one tenant's calls. Thread-safe.
class Tally {
 public:
  void CountLookup(uint64_t keys, uint64_t hits) {
    lookup_keys_.Add(keys);
    lookup_hits_.Add(hits);
  }
  void CountReads(std::span<const Status> statuses) { Count(statuses, reads_); }
  void CountWrites(std::span<const Status> statuses) { Count(statuses, writes_); }

  /// Adds to the fields that a Stats or a TenantStats has for these.
  template <typename Figures>
  void AddTo(Figures& figures) const {
    figures.lookup_keys += lookup_keys_.value();
    figures.lookup_hits += lookup_hits_.value();
    figures.hits += Of(reads_, Status::kOk);
    for (const Counter& counter : std::span(reads_).subspan(1)) figures.misses += counter.value();
    figures.puts += Of(writes_, Status::kOk);
    figures.rejected += Both(Status::kRejected);
    if constexpr (std::is_same_v<Figures, Stats>) {
      figures.timeouts += Both(Status::kTimeout);
      figures.corrupt += Both(Status::kCorrupt);
      figures.io_errors += Both(Status::kIoError);
      figures.size_mismatches += Both(Status::kSizeMismatch);
    }
  }

 private:
  using ByStatus = std::array<Counter, static_cast<size_t>(Status::kIoError) + 1>;

  static void Count(std::span<const Status> statuses, ByStatus& counters) {
    uint64_t failed = 0;
    for (const Status status : statuses) {
      if (status == Status::kOk) continue;
      counters[static_cast<size_t>(status)].Add();
      ++failed;
    }
    counters[static_cast<size_t>(Status::kOk)].Add(statuses.size() - failed);
  }
  static uint64_t Of(const ByStatus& counters, Status status) {
    return counters[static_cast<size_t>(status)].value();
  }
  [[nodiscard]] uint64_t Both(Status status) const {
    return Of(reads_, status) + Of(writes_, status);
  }

  Counter lookup_keys_;
  Counter lookup_hits_;
  ByStatus reads_;
  ByStatus writes_;
};

}  // namespace kvtier
