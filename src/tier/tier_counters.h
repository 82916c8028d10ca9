#pragma once

#include <atomic>
#include <cstdint>

#include "base/counter.h"
#include "base/histogram.h"
#include "kvtier/stats.h"

namespace kvtier {

/// What every kind of tier counts. Thread-safe.
struct TierCounters {
  /// Times a batch that is not empty, and counts it as queued meanwhile.
  class Batch {
   public:
    Batch(TierCounters& counters, Histogram& latency, uint64_t blocks)
        : queued_(counters.queued), blocks_(blocks), timer_(blocks > 0 ? &latency : nullptr) {
      queued_.fetch_add(blocks_, std::memory_order_relaxed);
    }
    Batch(const Batch&) = delete;
    Batch& operator=(const Batch&) = delete;
    ~Batch() { queued_.fetch_sub(blocks_, std::memory_order_relaxed); }

   private:
    std::atomic<uint64_t>& queued_;
    const uint64_t blocks_;
    const Histogram::Timer timer_;
  };

  [[nodiscard]] Batch Reading(uint64_t blocks) { return {*this, read_latency, blocks}; }
  [[nodiscard]] Batch Writing(uint64_t blocks) { return {*this, write_latency, blocks}; }

  void FillStats(TierStats& stats) const {
    stats.hits = hits.value();
    stats.misses = misses.value();
    stats.read_bytes = read_bytes.value();
    stats.writes = writes.value();
    stats.written_bytes = written_bytes.value();
    stats.corrupt = corrupt.value();
    stats.queue_depth = queued.load(std::memory_order_relaxed);
    stats.read_latency = read_latency.Read();
    stats.write_latency = write_latency.Read();
  }

  Counter hits;
  Counter misses;
  Counter read_bytes;
  Counter writes;
  Counter written_bytes;
  Counter corrupt;
  std::atomic<uint64_t> queued = 0;
  Histogram read_latency;
  Histogram write_latency;
};

}  // namespace kvtier
