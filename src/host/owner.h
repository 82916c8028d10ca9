#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "host/election.h"
#include "host/server/server.h"
#include "kvtier/config.h"
#include "pool/pool.h"

namespace kvtier {

/// A pool that this process has open, and serves to the host's other processes. Thread-safe.
class Owner {
 public:
  /// Starts something that watches a new owner, and lasts until that stops serving.
  using Watcher = std::shared_ptr<void> (*)(const Config&, Owner&);
  /// Adds to a new pool, before anyone uses it.
  using Extension = std::function<Result<>(Pool&)>;

  /// The owner that this process has for a valid config, or a new one, or null if the pool is
  /// another's. Equal configs share, unless they are private.
  static Result<std::shared_ptr<Owner>> Acquire(const Config& config, Watcher watcher = nullptr,
                                                const Extension& extend = {});

  /// Serves `pool` at `seats`, and at the config's tenant socket.
  static Result<std::unique_ptr<Owner>> Serve(const Config& config, std::shared_ptr<Pool> pool,
                                              std::shared_ptr<Seats> seats);
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  /// Flushes what its clients have put, and leaves the pool to whoever comes next.
  ~Owner();

  [[nodiscard]] const std::shared_ptr<Pool>& pool() const { return pool_; }
  Reception& reception() { return *reception_; }
  /// Whether other processes can attach.
  [[nodiscard]] bool shared() const { return server_ && server_->listening(); }
  Stats GetStats();
  /// Makes durable what anyone has put so far.
  Result<> Flush();

 private:
  Owner(std::shared_ptr<Pool> pool, std::shared_ptr<Seats> seats)
      : seats_(std::move(seats)), pool_(std::move(pool)) {}

  /// Null if another process was elected.
  static Result<std::unique_ptr<Owner>> ElectAndOpen(const Config& config, Watcher watcher,
                                                     const Extension& extend);

  std::shared_ptr<Seats> seats_;  // Given up last, when the directories are free.
  std::optional<Seat> tenant_seat_;
  std::shared_ptr<Pool> pool_;
  std::unique_ptr<Reception> reception_;
  std::optional<Server> server_;
  std::shared_ptr<void> watch_;  // Ends first, so that the next owner finds its port free.
};

}  // namespace kvtier
