#pragma once

#include <cstdint>
#include <memory>

#include "base/clock.h"
#include "base/task_queue.h"
#include "device/device.h"

namespace kvtier {

/// A transfer in an IoQueue.
struct Io {
  Device* device = nullptr;
  /// Runs it where io_uring does not. Each device has its own, so a stalled one holds up no other.
  TaskQueue* threads = nullptr;
  IoRequest request;
  int64_t result = 0;          ///< As Device::Transfer() returns it.
  uint32_t tag = 0;            ///< The caller's.
  uint64_t command_bytes = 0;  ///< The queue's: how much its command moves, if it is one.
};

/// Keeps many transfers in flight for one thread at a time. It must be empty when it is destroyed.
class IoQueue {
 public:
  IoQueue() = default;
  IoQueue(const IoQueue&) = delete;
  IoQueue& operator=(const IoQueue&) = delete;
  virtual ~IoQueue() = default;

  /// Starts a transfer, and never blocks on the device. `io` must live until Wait() returns it.
  virtual void Start(Io* io) = 0;
  /// Returns a finished transfer, or null if there is none by `until`.
  virtual Io* Wait(TimePoint until) = 0;
};

/// A queue for up to `depth` transfers on devices that have descriptors. Null where the kernel
/// lacks or denies io_uring. `commands` says that some of them take commands.
std::unique_ptr<IoQueue> MakeUringQueue(uint32_t depth, bool commands = false);

std::unique_ptr<IoQueue> MakeThreadQueue();

}  // namespace kvtier
