#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/counter.h"
#include "base/histogram.h"
#include "kvtier/stats.h"
#include "kvtier/status.h"

namespace kvtier {

/// Counts the outcomes of one store's or one tenant's calls. Thread-safe.
class Tally {
 public:
  void CountLookup(uint64_t keys, uint64_t hits) {
    lookup_keys_.Add(keys);
    lookup_hits_.Add(hits);
  }
  /// `bytes` are those of the blocks that are kOk.
  void CountReads(std::span<const Status> statuses, uint64_t bytes) {
    Count(statuses, bytes, reads_);
  }
  void CountWrites(std::span<const Status> statuses, uint64_t bytes) {
    Count(statuses, bytes, writes_);
  }

  /// Adds to the fields that a Stats, a TenantStats or a ClientStats has for these.
  template <typename Figures>
  void AddTo(Figures& figures) const {
    figures.lookup_keys += lookup_keys_.value();
    figures.lookup_hits += lookup_hits_.value();
    figures.hits += Of(reads_, Status::kOk);
    for (const Counter& counter : std::span(reads_.blocks).subspan(1))
      figures.misses += counter.value();
    figures.puts += Of(writes_, Status::kOk);
    figures.rejected += Both(Status::kRejected);
    figures.read_bytes += reads_.bytes.value();
    figures.written_bytes += writes_.bytes.value();
    if constexpr (std::is_same_v<Figures, Stats>) {
      figures.timeouts += Both(Status::kTimeout);
      figures.corrupt += Both(Status::kCorrupt);
      figures.io_errors += Both(Status::kIoError);
      figures.size_mismatches += Both(Status::kSizeMismatch);
    }
  }

 private:
  static constexpr size_t kStatuses = static_cast<size_t>(Status::kIoError) + 1;

  struct ByStatus {
    std::array<Counter, kStatuses> blocks;
    Counter bytes;
  };

  static void Count(std::span<const Status> statuses, uint64_t bytes, ByStatus& side) {
    std::array<uint64_t, kStatuses> counts{statuses.size()};
    for (const Status status : statuses) {
      if (status == Status::kOk) continue;
      ++counts[static_cast<size_t>(status)];
      --counts[static_cast<size_t>(Status::kOk)];
    }
    for (size_t i = 0; i < kStatuses; ++i) side.blocks[i].Add(counts[i]);
    side.bytes.Add(bytes);
  }
  static uint64_t Of(const ByStatus& counters, Status status) {
    return counters.blocks[static_cast<size_t>(status)].value();
  }
  [[nodiscard]] uint64_t Both(Status status) const {
    return Of(reads_, status) + Of(writes_, status);
  }

  Counter lookup_keys_;
  Counter lookup_hits_;
  ByStatus reads_;
  ByStatus writes_;
};

/// The sum of `size_of` over the blocks that are kOk.
template <typename SizeOf>
uint64_t BytesOfOk(std::span<const Status> statuses, SizeOf size_of) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < statuses.size(); ++i) bytes += statuses[i] == Status::kOk ? size_of(i) : 0;
  return bytes;
}

/// How long a pool's calls take. Thread-safe.
struct CallTimes {
  /// Null for most lookups, since reading the clock twice would take a small one longer than its
  /// keys do.
  Histogram* SampleLookup() {
    constexpr uint32_t kOneIn = 16;
    static thread_local uint32_t lookups = 0;
    return lookups++ % kOneIn == 0 ? &lookup : nullptr;
  }

  Histogram lookup;
  Histogram get;
  Histogram put;
};

}  // namespace kvtier
