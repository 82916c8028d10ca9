#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>

#include "pool/deadlines.h"
#include "pool/stack.h"

namespace kvtier {

/// Copies blocks along the levels' routes in the background. A block that waits here is not pinned,
/// so a slow tier holds no other up: it is read, when its turn comes, from the nearest tier that
/// still has it. Each route has its own thread. Thread-safe.
class Mover {
 public:
  Mover(Stack& stack, Timeouts timeouts);
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  /// Drops what is still waiting.
  ~Mover();

  /// `route` is one of a level's.
  void Send(const Route& route, std::span<const Departure> blocks);
  /// Sends on the ops that have just come to `level`, if it writes through.
  void Follow(const Level& level, std::span<WriteOp* const> ops);
  /// The same for blocks that it has had for a while, unless they are known to be below.
  void Mend(const Level& level, std::span<const Departure> blocks);

  /// Waits for what is to be written through now, as long as some tier could take it.
  bool Drain(Deadline deadline);
  /// Null if the level moves nothing down.
  Outlet* OutletOf(const Level& level);
  [[nodiscard]] uint64_t promotions() const { return promotions_.value(); }

 private:
  class Queue;

  Stack& stack_;
  const Deadlines deadlines_;
  Counter promotions_;
  std::map<const Route*, std::unique_ptr<Queue>> queues_;
};

}  // namespace kvtier
