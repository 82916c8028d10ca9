#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "base/clock.h"
#include "block/identity.h"
#include "kvtier/status.h"

namespace kvtier {

/// By scope id. A scope that was never cleared is not listed, and has generation 0.
using Generations = std::map<uint64_t, uint64_t>;

/// Remembers removals where no manifest can lose them. Thread-safe.
class RemovalLog {
 public:
  RemovalLog() = default;
  RemovalLog(const RemovalLog&) = delete;
  RemovalLog& operator=(const RemovalLog&) = delete;
  virtual ~RemovalLog() = default;

  [[nodiscard]] virtual uint64_t Generation(uint64_t scope_id) = 0;
  /// Raises a generation in memory, and returns the one before.
  virtual uint64_t Raise(uint64_t scope_id) = 0;
  /// The same for a generation that another host has set, unless this one's is higher.
  virtual uint64_t RaiseTo(uint64_t scope_id, uint64_t generation) = 0;
  [[nodiscard]] virtual Generations AllGenerations() = 0;
  /// Makes a raise durable.
  virtual Result<> Save(uint64_t scope_id, Deadline deadline) = 0;
  /// Makes durable any raise that Save() has not. Until then, a restart loses the new generation's
  /// blocks.
  virtual Result<> CatchUp(Deadline deadline) = 0;
  /// Keeps removals for the drives that are not open, until they are.
  virtual Result<> NoteRemoved(ScopeStamp stamp, std::span<const Digest> digests,
                               Deadline deadline) = 0;

  /// Keeps a text with the blocks on each open drive. Recall() is empty unless they all agree.
  virtual Result<> Remember(const std::string& name, std::string text, Deadline deadline) = 0;
  virtual Result<std::string> Recall(const std::string& name, Deadline deadline) = 0;
};

}  // namespace kvtier
