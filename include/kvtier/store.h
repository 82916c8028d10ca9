#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvtier/buffers.h"
#include "kvtier/config.h"
#include "kvtier/export.h"
#include "kvtier/holds.h"
#include "kvtier/namespace.h"
#include "kvtier/stats.h"
#include "kvtier/status.h"

namespace kvtier {

inline constexpr size_t kMaxKeyBytes = 1024;
inline constexpr size_t kMaxNamespaceBytes = 16384;
inline constexpr uint64_t kMaxBlockBytes = 4 * kGiB;
/// The most requests that a store has submitted and not yet handed back through Poll() or Wait().
inline constexpr size_t kMaxOpenRequests = 4096;

/// This library's release, such as "0.1.0".
KVTIER_API std::string_view Version();

/// Any bytes, up to kMaxKeyBytes each.
using Keys = std::span<const std::string_view>;
using Statuses = std::vector<Status>;

/// How the keys of a put relate. Eviction takes a chain's tail before its head.
struct Lineage {
  /// The block before the first key, if any. Needs `chain`.
  std::optional<std::string_view> parent{};
  /// Whether each key continues the one before it.
  bool chain = true;
};

/// Names a submitted request.
using Ticket = uint64_t;

/// The outcome of a submitted request.
struct Completion {
  Ticket ticket = 0;
  /// One for each key. Lookups and Contains give kOk or kMiss; a lookup's kOk run is its prefix.
  Statuses statuses;
  /// From SubmitGetRanges(): see GetRanges().
  std::vector<uint64_t> write_ids;
};

/// One namespace of a tiered block store.
///
/// Every method is thread-safe and has a deadline (see Timeouts). No call returns while I/O can
/// still reach its buffers, so a transfer that a local drive or a GPU has begun is waited for. An
/// Error means that the call as a whole was refused; what happens to single blocks is a Status. In
/// a forked child, every method of an inherited store fails with kClosed, and Close() and the
/// destructor do nothing.
class KVTIER_API Store {
 public:
  /// Stores on one host share a pool if their configs name the same directories or socket; see
  /// docs/sharing.md. A tier that cannot be used is skipped; it fails only if none is left.
  static Result<Store> Open(const Config& config, const Namespace& name_space = {});

  Store(Store&&) noexcept;
  Store& operator=(Store&&) noexcept;
  /// Closes, and logs a failure.
  ~Store();

  /// The length of the leading run of keys that is present. It counts as use of the blocks found,
  /// and is advice: a get may still miss.
  [[nodiscard]] Result<size_t> Lookup(Keys keys);
  /// Which keys are present. No effect on eviction.
  [[nodiscard]] Result<std::vector<bool>> Contains(Keys keys);
  /// Counts as use of each block, in every tier. Returns how many are present.
  Result<size_t> Touch(Keys keys);

  /// Fills each buffer with its key's block, verified. The sizes must match.
  [[nodiscard]] Result<Statuses> Get(Keys keys, const BufferList& buffers);

  /// Reads only the ranges that the pieces name (BufferList::AppendAt), verified. A block's ranges
  /// may come in any order, but may not overlap.
  ///
  /// A key can be evicted and stored again with other bytes between two calls. To read a block in
  /// several calls, pass the same `write_ids`, one for each key and zero at first. A hit sets its
  /// id, and a block whose id differs from a non-zero one is a miss.
  [[nodiscard]] Result<Statuses> GetRanges(Keys keys, const BufferList& buffers,
                                           std::span<uint64_t> write_ids = {});

  /// Stores each buffer, of 1 byte to kMaxBlockBytes. While a key is stored its first write wins,
  /// and a repeat is kOk. A put that outruns the disk is slowed, and kRejected at its deadline.
  [[nodiscard]] Result<Statuses> Put(Keys keys, const BufferList& buffers,
                                     const Lineage& lineage = {});

  /// Verifies blocks and lends them in place. Views and reservations together may hold as many
  /// bytes as the memory tier (4 GiB without one); past that they are kRejected.
  [[nodiscard]] Result<std::vector<View>> Pin(Keys keys);

  /// Makes room for blocks that the caller will fill in place.
  [[nodiscard]] Result<std::vector<Reservation>> Reserve(Keys keys, std::span<const uint64_t> sizes,
                                                         const Lineage& lineage = {});
  /// Checksums and publishes this store's reservations, as Put() would, and empties them.
  /// One that was rejected, or is already empty, gives kRejected.
  [[nodiscard]] Result<Statuses> Commit(std::span<Reservation> reservations);

  /// Starts moving blocks from disk into the memory tier. Returns how many are present in any
  /// tier. It is a hint, and is dropped when too many are waiting.
  Result<size_t> Prefetch(Keys keys);

  /// kOk for a block that is now durably gone, kMiss for one that was not stored.
  Result<Statuses> Remove(Keys keys);
  /// Durably removes every block of this namespace.
  [[nodiscard]] Result<> Clear();
  /// Makes every acknowledged put durable, unless it has been evicted: data first, then the
  /// manifest. Fails with kIo, once, if a put to this namespace since the last flush was lost on
  /// its way to disk, and with kUnavailable if the config has disk tiers and none could be opened.
  [[nodiscard]] Result<> Flush();

  [[nodiscard]] Result<Stats> GetStats() const;

  /// Finishes submitted requests and calls under way, flushes, and lets go of the tiers. The store
  /// is closed even if the flush fails, and having had no disk is only logged. Closing again does
  /// nothing.
  Result<> Close();

  // The submit forms check their arguments, copy the keys and return at once. The deadline runs
  // from submission. Buffers must stay valid until the completion is handed back or the store is
  // closed. Requests run concurrently, in no set order. With kMaxOpenRequests open, they fail
  // with kUnavailable.
  [[nodiscard]] Result<Ticket> SubmitLookup(Keys keys);
  [[nodiscard]] Result<Ticket> SubmitContains(Keys keys);
  [[nodiscard]] Result<Ticket> SubmitGet(Keys keys, BufferList buffers);
  [[nodiscard]] Result<Ticket> SubmitGetRanges(Keys keys, BufferList buffers,
                                               std::vector<uint64_t> write_ids = {});
  [[nodiscard]] Result<Ticket> SubmitPut(Keys keys, BufferList buffers,
                                         const Lineage& lineage = {});
  [[nodiscard]] Result<Ticket> SubmitRemove(Keys keys);

  /// Hands back every finished request that no Wait() is waiting for, each once. If there is none
  /// yet, waits up to `timeout` for one.
  [[nodiscard]] Result<std::vector<Completion>> Poll(std::chrono::nanoseconds timeout = {});
  /// Waits for one request and hands it back. Fails if it has been handed back already.
  [[nodiscard]] Result<Completion> Wait(Ticket ticket);
  /// An eventfd that is readable while Poll() has something to return. The store reads and closes
  /// it; the caller only watches it.
  [[nodiscard]] Result<int> EventFd();

 private:
  class Impl;
  explicit Store(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace kvtier
