#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/bench/driver.h"
#include "cli/bench/machine.h"
#include "cli/bench/options.h"

namespace kvtier::bench {

/// The caller's side of a run. Puts read `source`; gets write the same offsets of `target`.
struct CallerMemory {
  Region source;
  Region target;
  uint64_t working_set_bytes = 0;
};

/// Each half has `spare_bytes` more than the working set. It uses this seed and the next.
Result<CallerMemory> MakeCallerMemory(uint64_t working_set_bytes, uint64_t spare_bytes,
                                      uint64_t seed);

/// The blocks of a cell, and how they are dealt into calls.
struct Shape {
  uint64_t block_bytes = 0;
  uint64_t blocks = 0;
  uint64_t batch = 0;
  uint32_t threads = 1;
  uint32_t pieces = 1;
  uint32_t misalign = 0;
  uint64_t calls_per_chain = 1;

  [[nodiscard]] uint64_t bytes() const { return block_bytes * blocks; }
  /// A capacity that holds every block. A tier bounds its padding and headers too, so it may evict
  /// small blocks before their payload alone has filled it.
  [[nodiscard]] uint64_t padded_bytes() const { return RoundUp(block_bytes, kPageBytes) * blocks; }
};

/// For each caller thread, its batches in order.
using Schedule = std::vector<std::vector<Batch>>;

/// One set of keys and their payloads. The same arguments always give the same workload. Another
/// `generation` has other keys, and pairs them with the payloads in another order.
///
/// Buffers are laid out as in an engine's paged cache: one array for each piece, in which a block
/// has a random slot. Blocks share slots only if there are more than fit the working set.
class Workload {
 public:
  Workload(const CallerMemory& memory, const Shape& shape, uint64_t generation);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  /// Puts take the chains in order, and gets and lookups in a random order. The batches point into
  /// this workload.
  [[nodiscard]] Schedule MakeSchedule(Op op) const;

  /// The buffers that `op` uses for `count` blocks from `first` on.
  [[nodiscard]] BufferList Buffers(Op op, uint64_t first, uint64_t count) const;

  /// The position of a batch's first block among all blocks.
  [[nodiscard]] uint64_t FirstBlock(const Batch& batch) const {
    return batch.keys.data() - keys_.data();
  }

  /// Overwrites what gets will fill, so that a byte they skip is noticed.
  Result<> Poison() const;
  /// Fails unless every block's get buffer holds its payload.
  Result<> Verify() const;

  [[nodiscard]] const Shape& shape() const { return shape_; }

 private:
  /// Where a piece lies in either half of the caller's memory, and in its block.
  struct Place {
    uint64_t memory_offset;
    uint64_t size;
    uint64_t block_offset;
  };
  [[nodiscard]] Place Locate(uint64_t block, uint32_t piece) const;
  [[nodiscard]] std::vector<Batch> MakeBatches(Op op, uint64_t begin, uint64_t end) const;

  const CallerMemory& memory_;
  Shape shape_;
  std::string key_text_;
  std::vector<std::string_view> keys_;
  std::vector<uint64_t> slots_;
};

}  // namespace kvtier::bench
