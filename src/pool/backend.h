#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kvtier/store.h"
#include "pool/deadlines.h"
#include "pool/hold.h"
#include "pool/reader.h"

namespace kvtier {

/// A call's buffers, and the GPU that they have been found to be on.
struct Buffers {
  // NOLINTNEXTLINE(*-explicit-constructor, *-explicit-conversions): a list alone is host memory.
  Buffers(const BufferList& its_list, Gpu* its_gpu = nullptr) : list(its_list), gpu(its_gpu) {}
  Pieces operator[](size_t block) const { return list[block]; }

  const BufferList& list;
  Gpu* gpu;
};

/// A lent block, or why there is none.
struct Loan {
  Status status = Status::kMiss;
  std::unique_ptr<Hold> hold;
  uint64_t size = 0;  ///< Of a block that was found.
};

/// What carries out one store's calls, in this process or through another. It has Store's
/// operations, with Store's meanings, and takes arguments that have been checked. Thread-safe.
class Backend {
 public:
  explicit Backend(const Timeouts& timeouts) : deadlines_(timeouts) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] const Deadlines& deadlines() const { return deadlines_; }

  virtual size_t Lookup(Keys keys) = 0;
  /// kOk or kMiss for each key.
  virtual Statuses Find(Keys keys, Probe probe) = 0;
  /// `write_ids` is empty, or has one for each key.
  virtual Statuses Get(Keys keys, Buffers buffers, ReadMode mode, std::span<uint64_t> write_ids,
                       Deadline deadline) = 0;
  virtual Statuses Put(Keys keys, Buffers buffers, const Lineage& lineage, Deadline deadline) = 0;
  /// Brings blocks into the front tier, if there is one.
  virtual void Warm(Keys keys, const std::atomic<bool>& stop) = 0;

  /// These lend the pool's own memory where they can, and give holds without memory elsewhere.
  virtual std::vector<Loan> PinInPlace(Keys keys) = 0;
  virtual std::vector<Loan> ReserveInPlace(Keys keys, std::span<const uint64_t> sizes,
                                           const Lineage& lineage) = 0;
  /// The same, with private memory for the rest.
  std::vector<Loan> Pin(Keys keys);
  std::vector<Loan> Reserve(Keys keys, std::span<const uint64_t> sizes, const Lineage& lineage);
  /// A null hold is kRejected, and any backend's will do. The caller destroys them afterwards.
  virtual Statuses Commit(std::span<const std::unique_ptr<Hold>> holds, Deadline deadline) = 0;

  virtual Statuses Remove(Keys keys, Deadline deadline) = 0;
  virtual Result<> Clear(Deadline deadline) = 0;
  /// Fails with kUnavailable if there were puts, and no disk tier could be opened.
  virtual Result<> Flush() = 0;
  virtual Stats GetStats() = 0;

 private:
  const Deadlines deadlines_;
};

/// The lineage of the part of a put that starts at key `first`.
inline Lineage LineageAt(Keys keys, const Lineage& lineage, size_t first) {
  return first > 0 && lineage.chain ? Lineage{keys[first - 1]} : lineage;
}

/// What a reservation for key `index` will be stored as.
inline Hold::Intent IntentAt(Keys keys, const Lineage& lineage, size_t index, uint64_t lender) {
  return {.lender = lender,
          .key = std::string(keys[index]),
          .parent = std::optional<std::string>(LineageAt(keys, lineage, index).parent)};
}

}  // namespace kvtier
