#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "trace/event.h"
#include "trace/model.h"

namespace kvtier::trace {

/// Blocks are numbered from 0, in the order in which the trace first names them.
using BlockId = uint32_t;
inline constexpr BlockId kNoBlock = UINT32_MAX;

/// An event. A put is cut into steps that are each one chain.
struct Step {
  Action action;
  /// Whether it is how its namespace asks for blocks, and so counts towards the hit ratio.
  bool counted = false;
  uint16_t scope = 0;
  BlockId parent = kNoBlock;
  uint32_t first = 0;  ///< In Workload::refs.
  uint32_t count = 0;
  uint64_t time_ns = 0;  ///< From the first step.
  uint64_t amount = 0;   ///< The tokens of a request, or the bytes of each block in a ranged get.
};

/// A trace, and what its format leaves unsaid. Zero and empty mean not given.
struct Source {
  std::string path;
  std::string model;
  std::string kv_dtype;
  uint64_t bytes_per_token = 0;
  uint64_t block_bytes = 0;
  uint64_t block_tokens = 512;
};

/// A whole trace in memory, so that it can be played many times.
struct Workload {
  static Result<Workload> Load(const Source& source);

  [[nodiscard]] std::span<const BlockId> BlocksOf(const Step& step) const {
    return std::span(refs).subspan(step.first, step.count);
  }
  /// The tokens in the first `blocks` of a request.
  [[nodiscard]] uint64_t TokensIn(const Step& step, uint64_t blocks) const {
    return std::min(step.amount, blocks * block_tokens);
  }
  [[nodiscard]] double seconds() const { return static_cast<double>(steps.back().time_ns) / 1e9; }
  /// Whether its steps are requests, and not the calls that a pool saw.
  [[nodiscard]] bool has_requests() const { return steps.front().action == Action::kRequest; }

  std::string name;
  std::string format;
  Gaps gaps;
  Model model;  ///< Empty for a recording, unless one was given.
  uint64_t block_tokens = 0;

  std::vector<Step> steps;  ///< In order of time; at least one.
  std::vector<BlockId> refs;
  std::vector<bool> ok;  ///< For each of those.
  /// For each block. The size is 0 if it was only ever asked for.
  std::vector<uint64_t> sizes;
  std::vector<BlockId> parents;
  size_t scopes = 0;

  uint64_t events = 0;
  uint64_t working_set_bytes = 0;
  uint64_t asked_blocks = 0;   ///< In the steps that are counted.
  uint64_t recorded_hits = 0;  ///< Among those, when it was recorded.
  uint64_t tokens = 0;         ///< Of its requests.
};

}  // namespace kvtier::trace
