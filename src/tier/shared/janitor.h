#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <thread>

#include "tier/outlet.h"
#include "tier/shared/gateway.h"
#include "tier/shared/object_index.h"

namespace kvtier {

/// Keeps a shared tier's index in step with its store, and the store within its limits. It deletes
/// only objects whose names are those of blocks. Thread-safe.
class Janitor {
 public:
  using GenerationOf = std::function<uint64_t(uint64_t scope_id)>;

  Janitor(const TierConfig& config, Gateway& gateway, ObjectIndex& index);
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;
  ~Janitor() { Stop(); }

  /// Starts its thread. The outlet, if any, gets blocks before they are evicted. Both arguments
  /// must work until Stop(), which should follow the gateway's.
  void Start(GenerationOf generation_of, Outlet* outlet);
  void Stop();
  /// Waits for the first scan, as long as the store is in use.
  void AwaitScan(Deadline deadline);

  /// Evicts until the tier is within its capacity, and its tenants within their quotas.
  void Trim(Deadline deadline);
  /// Asks for the objects of cleared generations to be deleted.
  void RequestSweep();
  /// How many of a batch's writes the volume has room for, given their running totals of bytes. It
  /// evicts for them. Their total must be given to Settle() once they have ended.
  size_t Admit(std::span<const uint64_t> totals, Deadline deadline);
  void Settle(uint64_t bytes) { settled_bytes_ += static_cast<int64_t>(bytes); }

  /// Deletes objects. Those that may still be there go back in the index.
  Result<> Delete(std::span<const Sighting> blocks, Deadline deadline);

 private:
  void Rouse();
  void Run();
  void Scan();
  void Sweep();
  /// How many more bytes the volume may take, or must give up if negative. If it cannot say,
  /// nothing is evicted for it.
  int64_t MeasureRoom(Lane lane, Deadline deadline);
  /// These two return how many bytes they freed.
  uint64_t EvictBytes(uint64_t bytes, Deadline deadline);
  uint64_t EvictDownTo(uint64_t keep_bytes, Deadline deadline);

  const TierConfig config_;
  Gateway& gateway_;
  ObjectIndex& index_;
  GenerationOf generation_of_;
  Outlet* outlet_ = nullptr;
  // Running totals, so that a measurement cannot hand out again the room of a write under way.
  std::atomic<int64_t> admitted_bytes_ = 0;
  std::atomic<int64_t> settled_bytes_ = 0;
  std::atomic<int64_t> admissible_bytes_ = 0;
  TimePoint next_scan_;
  TimePoint next_sweep_;
  TimePoint next_tidy_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool sweep_wanted_ = false;
  bool roused_ = false;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace kvtier
