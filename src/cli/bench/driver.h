#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kvtier/store.h"

namespace kvtier::bench {

enum class Op : uint8_t { kPut, kGet, kLookup };

/// The name of the operation's method in Python.
constexpr const char* OpName(Op op) {
  return op == Op::kPut ? "put" : op == Op::kGet ? "get" : "lookup";
}

/// The arguments of one call.
struct Batch {
  Keys keys;
  Lineage lineage;
  BufferList buffers;
};

/// A batch, converted ahead of time into what one API takes.
class Call {
 public:
  virtual ~Call() = default;

  /// Calls the store that the driver has open, and only keeps the answer. This is what is timed.
  /// It must run inside Driver::AsCaller().
  virtual void Run() = 0;

  /// What the last Run() did to each key. Keys past a lookup's prefix are kMiss.
  virtual Result<Statuses> Outcome() = 0;
};

/// One of kvtier's APIs, with at most one store open.
class Driver {
 public:
  virtual ~Driver() = default;

  /// A driver of the same API, for a second store.
  virtual std::unique_ptr<Driver> Another() = 0;

  virtual Result<> Open(const Config& config) = 0;
  /// Does nothing when no store is open.
  virtual Result<> Close() = 0;
  virtual Result<> Flush() = 0;
  virtual Result<> Clear() = 0;
  /// At least each tier's access, sizes, blocks and hits.
  virtual Result<std::vector<TierStats>> Tiers() = 0;

  /// The call outlives any one store, but neither `batch` nor the driver.
  virtual std::unique_ptr<Call> Prepare(Op op, const Batch& batch) = 0;

  /// Runs `calls` with this thread set up as the API's callers are.
  virtual void AsCaller(const std::function<void()>& calls) { calls(); }
};

/// The outcome of a lookup of `keys` keys that found the first `found`.
inline Statuses PrefixStatuses(size_t found, size_t keys) {
  Statuses statuses(found, Status::kOk);
  statuses.resize(keys, Status::kMiss);
  return statuses;
}

}  // namespace kvtier::bench
