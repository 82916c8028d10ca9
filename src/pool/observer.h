#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "pool/reader.h"

namespace kvtier {

struct Loan;

/// Recordings store these numbers.
enum class CallKind : uint8_t {
  kLookup,
  kContains,
  kTouch,
  kPrefetch,
  kGet,  ///< Of whole blocks, or views of them.
  kGetRanges,
  kPut,  ///< Or a commit.
  kRemove,
  kClear,
};

struct CalledBlock {
  Digest digest;
  Digest parent;      ///< In a put.
  uint64_t size = 0;  ///< The bytes that a get or a put asked to move; 0 for a view that missed.
  /// In a lookup, kOk for the leading run. A prefetch and a remove always have kOk.
  Status status = Status::kOk;
};

/// A call of any store, in this process or attached to it. A large one comes in parts, and the
/// blocks of a get may be out of order.
struct ObservedCall {
  CallKind kind;
  const Scope& scope;
  std::span<const CalledBlock> blocks;
};

class CallObserver {
 public:
  CallObserver() = default;
  CallObserver(const CallObserver&) = delete;
  CallObserver& operator=(const CallObserver&) = delete;
  virtual ~CallObserver() = default;

  /// Runs on the callers' threads, several at once, and must not wait.
  virtual void Observe(const ObservedCall& call) = 0;
  /// The same for a lookup that found the first `run`. It calls Observe(), which can take as long
  /// as the lookup did.
  virtual void ObserveLookup(const Scope& scope, std::span<const Digest> digests, size_t run);
};

/// Tells observers of a pool's calls. A kind of call that none has asked for costs one test.
class Observers {
 public:
  /// Only before the pool is used. No `kinds` means all.
  void Add(std::shared_ptr<CallObserver> observer, std::initializer_list<CallKind> kinds = {});

  [[nodiscard]] bool Watch(CallKind kind) const;
  /// `known` are the digests of the first keys, and get the rest.
  void Lookup(const Scope& scope, std::span<const std::string_view> keys,
              std::vector<Digest>& known, size_t run) const;
  void Find(const Scope& scope, std::span<const std::string_view> keys, Probe probe,
            std::span<const Status> statuses) const;
  void Prefetch(const Scope& scope, std::span<const Wanted> blocks) const;
  // These three leave out the blocks that their caller will go on to read in another way.
  void Get(const Scope& scope, std::span<const Wanted> blocks, ReadMode mode) const;
  void View(const Scope& scope, std::span<const std::string_view> keys,
            std::span<const Loan> loans) const;
  void Measure(const Scope& scope, std::span<const std::string_view> keys,
               std::span<const uint64_t> sizes) const;
  void Put(const Scope& scope, std::span<const WriteOp> ops,
           std::span<const Status> statuses) const;
  void Put(const Scope& scope, std::span<WriteOp* const> ops, Status status) const;
  void Remove(const Scope& scope, std::span<const Digest> digests) const;
  void Clear(const Scope& scope) const;

 private:
  /// `describe` fills in the block with an index, and returns whether it counts.
  template <typename Describe>
  void Tell(CallKind kind, const Scope& scope, size_t count, Describe describe) const;

  struct Entry {
    std::shared_ptr<CallObserver> observer;
    uint32_t kinds;
  };
  std::vector<Entry> entries_;
  uint32_t kinds_ = 0;  // A bit for each.
};

}  // namespace kvtier
