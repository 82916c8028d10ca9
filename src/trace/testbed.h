#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/mapping.h"
#include "pool/session.h"
#include "trace/workload.h"

namespace kvtier::trace {

using Blocks = std::span<const BlockId>;

/// A private pool that lives in a trace's time, and takes its calls by block number.
///
/// Without payloads, sizes, capacities and budgets are all multiplied by one fraction, which leaves
/// every size whole. The same blocks then fit, and a call needs fewer steps.
class Testbed {
 public:
  /// With `settles`, a call returns once the copies that it caused are made, so the outcome hardly
  /// depends on how fast this machine is.
  static Result<std::unique_ptr<Testbed>> Open(const Workload& workload, Config config,
                                               bool payloads, bool settles);

  /// Sets the time, and the namespace of the calls that follow.
  void Begin(const Step& step);
  size_t Lookup(Blocks blocks);
  Statuses Find(Blocks blocks, Probe probe);
  void Prefetch(Blocks blocks);
  /// With `range_bytes`, it reads only that much of each.
  Statuses Get(Blocks blocks, uint64_t range_bytes = 0);
  void Put(Blocks chain, BlockId parent);
  void Remove(Blocks blocks);
  void Clear();

  /// Waits for the writes under way. Bytes are at full size.
  Stats Finish();
  [[nodiscard]] uint64_t verified_blocks() const { return verified_; }
  [[nodiscard]] uint64_t wrong_blocks() const { return wrong_; }

 private:
  Testbed(const Workload& workload, bool payloads, bool settles);

  void Shrink(Config& config) const;
  [[nodiscard]] uint64_t SizeOf(BlockId block) const;
  Keys KeysOf(Blocks blocks);
  /// Calls `visit` with each batch of the blocks, and buffers for it.
  template <typename Visit>
  void ForEachBatch(Blocks blocks, uint64_t range_bytes, Visit visit);
  void Settle();

  const Workload& workload_;
  const bool payloads_;
  const bool settles_;
  uint64_t numerator_ = 1;
  uint64_t denominator_ = 1;
  std::atomic<uint64_t> now_ns_ = 0;
  Mapping buffer_;
  std::shared_ptr<Pool> pool_;
  std::vector<std::unique_ptr<Session>> sessions_;
  Session* session_ = nullptr;
  std::vector<std::string_view> keys_;
  uint64_t verified_ = 0;
  uint64_t wrong_ = 0;
};

}  // namespace kvtier::trace
