#include "cli/bench/workload.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "base/error.h"
#include "cli/bench/options.h"
#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

constexpr uint64_t kKeyChars = 64;
constexpr uint64_t kCharsPerWord = 16;
constexpr int kPoison = 0xa5;

std::vector<uint64_t> RandomOrder(uint64_t count, uint64_t seed) {
  std::vector<uint64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(seed));
  return order;
}

// No two words of any generations come from the same counter, so no two keys are equal.
std::string MakeKeyText(uint64_t keys, uint64_t generation) {
  std::string text(keys * kKeyChars, '0');
  for (uint64_t word = 0; word < text.size() / kCharsPerWord; ++word) {
    uint64_t bits = Scramble((generation << 40) + word);
    for (uint64_t i = 0; i < kCharsPerWord; ++i, bits >>= 4) {
      text[word * kCharsPerWord + i] = "0123456789abcdef"[bits & 15];
    }
  }
  return text;
}

}  // namespace

Result<CallerMemory> MakeCallerMemory(uint64_t working_set_bytes, uint64_t spare_bytes,
                                      uint64_t seed) {
  Result<Region> source = MakeRandomRegion(working_set_bytes + spare_bytes, seed);
  KVTIER_TRY(source);
  Result<Region> target = MakeRandomRegion(working_set_bytes + spare_bytes, seed + 1);
  KVTIER_TRY(target);
  return CallerMemory{std::move(*source), std::move(*target), working_set_bytes};
}

Workload::Workload(const CallerMemory& memory, const Shape& shape, uint64_t generation)
    : memory_(memory),
      shape_(shape),
      key_text_(MakeKeyText(shape.blocks, generation)),
      slots_(RandomOrder(std::min(shape.blocks, memory.working_set_bytes / shape.block_bytes),
                         generation)) {
  keys_.reserve(shape.blocks);
  for (uint64_t block = 0; block < shape.blocks; ++block) {
    keys_.emplace_back(&key_text_[block * kKeyChars], kKeyChars);
  }
}

Workload::Place Workload::Locate(uint64_t block, uint32_t piece) const {
  const uint64_t begin = shape_.block_bytes * piece / shape_.pieces;
  const uint64_t size = shape_.block_bytes * (piece + 1) / shape_.pieces - begin;
  const uint64_t slot = slots_[block % slots_.size()];
  return {shape_.misalign + begin * slots_.size() + slot * size, size, begin};
}

BufferList Workload::Buffers(Op op, uint64_t first, uint64_t count) const {
  BufferList buffers;
  if (op == Op::kLookup) return buffers;
  const Region& region = op == Op::kPut ? memory_.source : memory_.target;
  buffers.Reserve(count, count * shape_.pieces);
  for (uint64_t block = first; block < first + count; ++block) {
    buffers.StartBlock();
    for (uint32_t piece = 0; piece < shape_.pieces; ++piece) {
      const Place place = Locate(block, piece);
      buffers.Append(&region[place.memory_offset], place.size);
    }
  }
  return buffers;
}

std::vector<Batch> Workload::MakeBatches(Op op, uint64_t begin, uint64_t end) const {
  const uint64_t chain_blocks = shape_.batch * shape_.calls_per_chain;
  std::vector<uint64_t> chains = RandomOrder(DivideUp(end - begin, chain_blocks), begin);
  if (op == Op::kPut) std::ranges::sort(chains);

  std::vector<Batch> batches;
  for (const uint64_t chain : chains) {
    const uint64_t head = begin + chain * chain_blocks;
    const uint64_t tail = std::min(head + chain_blocks, end);
    for (uint64_t first = head; first < tail; first += shape_.batch) {
      const uint64_t count = std::min(shape_.batch, tail - first);
      Lineage lineage;
      if (first != head) lineage.parent = keys_[first - 1];
      batches.push_back({Keys(keys_).subspan(first, count), lineage, Buffers(op, first, count)});
    }
  }
  return batches;
}

Schedule Workload::MakeSchedule(Op op) const {
  Schedule schedule;
  for (uint64_t thread = 0; thread < shape_.threads; ++thread) {
    schedule.push_back(MakeBatches(op, shape_.blocks * thread / shape_.threads,
                                   shape_.blocks * (thread + 1) / shape_.threads));
  }
  return schedule;
}

Result<> Workload::Poison() const {
  const uint64_t bytes = slots_.size() * shape_.block_bytes;
  std::byte* start = &memory_.target[shape_.misalign];
  KVTIER_TRY(TimeItems(Cores(), DivideUp(bytes, kMiB), [&](uint64_t part) -> Result<> {
    std::memset(start + part * kMiB, kPoison, std::min(kMiB, bytes - part * kMiB));
    return {};
  }));
  return {};
}

Result<> Workload::Verify() const {
  KVTIER_TRY(TimeItems(Cores(), slots_.size(), [&](uint64_t block) -> Result<> {
    for (uint32_t piece = 0; piece < shape_.pieces; ++piece) {
      const Place place = Locate(block, piece);
      const std::byte* want = &memory_.source[place.memory_offset];
      const std::byte* got = &memory_.target[place.memory_offset];
      if (std::memcmp(want, got, place.size) == 0) continue;
      const uint64_t offset = std::mismatch(want, want + place.size, got).first - want;
      return Fail(ErrorCode::kIo, "wrong byte at offset {} of block {}",
                  place.block_offset + offset, keys_[block]);
    }
    return {};
  }));
  return {};
}

}  // namespace kvtier::bench
