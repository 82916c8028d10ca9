#pragma once

#include <functional>

#include "cli/bench/report.h"
#include "cli/bench/rig.h"

namespace kvtier::bench {

/// What a store is compared with.
struct Rivals {
  Ceiling ceiling;
  RateFn peer{};  ///< May be empty.
};

using RoundFn = std::function<Result<Sample>()>;

/// Runs the store and its rivals in turn, round by round, so that they meet the same noise.
Result<Row> Race(const Cell& cell, Subject& subject, const Result<Rivals>& rivals,
                 const RoundFn& run_store);

}  // namespace kvtier::bench
