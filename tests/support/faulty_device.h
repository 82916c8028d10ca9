#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "device/device.h"

namespace kvtier {

/// A pause point. Threads pass it while it is open.
class Gate {
 public:
  void Close() { Set(true); }
  void Open() { Set(false); }
  void Pass();
  /// Returns once a thread is waiting in Pass().
  void AwaitArrival();

 private:
  void Set(bool closed);

  std::mutex mutex_;
  std::condition_variable changed_;
  bool closed_ = false;
  int waiting_ = 0;
};

/// How a device misbehaves. Set the functions before it is opened, and the rest at any time.
struct Faults {
  /// Stands in for each transfer, one at a time, and is given the real device.
  std::function<int64_t(const IoRequest&, Device&)> transfer;
  /// Called, in turn with the transfers, after each sync.
  std::function<void()> synced;
  std::function<uint64_t()> free_bytes;
  bool has_holes = true;

  Gate reads;
  Gate writes;
  Gate syncs;
  std::atomic<int> read_errno = 0;
  std::atomic<int> write_errno = 0;
  std::atomic<bool> fail_sync = false;
  std::atomic<int> sync_count = 0;
  std::atomic<uint64_t> cached_reads = 0;
  std::atomic<uint64_t> direct_reads = 0;
};

std::unique_ptr<Device> WithFaults(std::unique_ptr<Device> device, Faults& faults);

uint64_t SizeOf(const IoRequest& request);

}  // namespace kvtier
