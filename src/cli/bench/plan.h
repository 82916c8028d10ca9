#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/bench/files.h"
#include "cli/bench/options.h"
#include "cli/bench/workload.h"

namespace kvtier::bench {

class Rig;
struct Cell;
struct Row;

/// A stack has a memory tier this many times smaller than its disk tier.
inline constexpr uint64_t kStackShare = 4;

/// One kind of measurement, under the names that --tiers, --ops and --cases use.
struct CellKind {
  std::string_view tier;
  std::string_view op;
  std::string_view variant;
  Result<Row> (*measure)(Rig&, const Cell&);
  bool sharing = false;  ///< It runs with --sharing, and the others without.

  [[nodiscard]] bool has_memory() const { return tier != "disk"; }
  [[nodiscard]] bool has_disk() const { return tier != "memory"; }
  [[nodiscard]] bool is_transfer() const { return op == "put" || op == "get"; }
};

/// One row of the report. It sets up its own store, so it reads the same when run alone.
struct Cell {
  const CellKind* kind;  ///< Kinds sort by address, in the report's order.
  Shape shape;
  uint32_t rounds;

  [[nodiscard]] std::string Title() const;
};

/// The options, with every default resolved and checked against this machine.
struct Plan {
  Options options;
  uint64_t working_set_bytes = 0;
  Paths paths;
  /// The settings to measure. Each cell gives the tiers their capacities and folders.
  Config settings;
  TierConfig memory_tier;
  TierConfig disk_tier;
  std::vector<Cell> cells;

  [[nodiscard]] bool has_disk() const;
};

/// Fails if the options contradict each other, or if the run would not fit memory or disk.
Result<Plan> MakePlan(const Options& options);

/// The values that one of a kind's names takes.
std::vector<std::string> Choices(std::string_view CellKind::* name);

/// "16K" or "2M" where that is exact, and else the plain number.
std::string SizeText(uint64_t bytes);

}  // namespace kvtier::bench
