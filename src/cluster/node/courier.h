#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <thread>

#include "cluster/node/traffic.h"
#include "net/network.h"

namespace kvtier::cluster {

/// Copies blocks of this node to others: replicas in the background, and all that it alone has for
/// a drain. A block that waits here is not pinned. Thread-safe.
class Courier {
 public:
  Courier(const Context& context, Announcer& announcer, Traffic& traffic);
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  /// Drops what is still waiting.
  ~Courier();

  void Replicate(std::span<const Departure> blocks, uint32_t copies);
  /// Waits for the replicas that have been asked for so far, but not for a master that is away.
  bool AwaitReplicas(Deadline deadline);
  /// Waits for the batch that is on its way now, and says whether there was one.
  bool AwaitBatch(Deadline deadline);

  Result<net::DrainReport> Drain(Deadline deadline, const std::atomic<bool>& stop);

 private:
  struct Order {
    std::vector<Departure> blocks;
    uint32_t copies;
  };

  void Run();
  /// Waits for a master. Blocks that have gone from this node meanwhile are not in the report.
  net::DrainReport Copy(std::span<const Departure> blocks, uint32_t copies, bool only_copies,
                        Deadline deadline, const std::atomic<bool>& stop);
  /// Nothing if it is to be tried again, since no master has said where they go.
  std::optional<net::DrainReport> CopyBatch(std::span<const Departure> blocks, uint32_t copies,
                                            bool only_copies, Deadline deadline);

  const Context& context_;
  Announcer& announcer_;
  Traffic& traffic_;
  std::mutex batch_mutex_;
  Staging staging_;
  std::atomic<uint64_t> batches_ = 0;  // Odd while one is on its way.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Order> orders_;  // The first is being copied.
  uint64_t waiting_blocks_ = 0;
  uint64_t orders_done_ = 0;
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

}  // namespace kvtier::cluster
