#include "trace/optimal.h"

#include <algorithm>

namespace kvtier::trace {
namespace {

constexpr uint32_t kNever = UINT32_MAX;

}  // namespace

Optimal::Optimal(const Workload& workload) : workload_(workload) {
  for (const Step& step : workload.steps)
    std::ranges::copy(workload.BlocksOf(step), std::back_inserter(blocks_));
  next_.resize(blocks_.size());
  std::vector<uint32_t> asked_at(workload.sizes.size(), kNever);
  auto at = static_cast<uint32_t>(blocks_.size());
  for (auto step = workload.steps.rbegin(); step != workload.steps.rend(); ++step) {
    for (uint32_t i = 0; i < step->count; ++i) {
      uint32_t& asked = asked_at[blocks_[--at]];
      next_[at] = asked;
      if (step->counted) asked = at;
      if (step->action == Action::kRemove) asked = kNever;
    }
  }
}

uint64_t Optimal::Hits(uint64_t capacity_bytes) const {
  // A block is held for one reference. Those that have passed sink to the bottom of the heap.
  std::vector<bool> held(next_.size());
  std::vector<uint32_t> heap;
  uint64_t held_blocks = 0;
  uint64_t held_bytes = 0;
  uint64_t hits = 0;
  uint32_t at = 0;
  for (const Step& step : workload_.steps) {
    const bool reads = step.action == Action::kGet || step.action == Action::kGetRanges;
    const bool writes = step.action == Action::kPut || step.action == Action::kRequest;
    for (uint32_t i = 0; i < step.count; ++i, ++at) {
      const uint64_t size = workload_.sizes[blocks_[at]];
      const bool hit = held[at];
      if (hit) {
        ++hits;
        --held_blocks;
        held_bytes -= size;
      }
      const bool at_hand = hit || writes || (reads && workload_.ok[step.first + i]);
      if (!at_hand || next_[at] == kNever || held[next_[at]]) continue;
      held[next_[at]] = true;
      ++held_blocks;
      held_bytes += size;
      heap.push_back(next_[at]);
      std::ranges::push_heap(heap);
    }
    for (; held_bytes > capacity_bytes; heap.pop_back(), --held_blocks) {
      std::ranges::pop_heap(heap);
      held[heap.back()] = false;
      held_bytes -= workload_.sizes[blocks_[heap.back()]];
    }
    if (heap.size() > 2 * held_blocks + 1024) {
      std::erase_if(heap, [&](uint32_t due) { return due < at; });
      std::ranges::make_heap(heap);
    }
  }
  return hits;
}

}  // namespace kvtier::trace
