#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/bench/ceiling.h"
#include "cli/bench/plan.h"

namespace kvtier::bench {

/// What one cell measured. A list that does not apply to the cell is empty.
struct Row {
  Cell cell;
  std::string_view unit;
  // One figure for each round, in `unit`.
  std::vector<double> rounds;
  std::vector<double> ceiling_rounds;
  std::vector<double> peer_rounds;

  std::vector<double> call_us;        ///< Every timed call of every round.
  std::vector<Figure> ceiling_sweep;  ///< The first is the one that the rounds ran.
  std::string access;                 ///< See TierStats.
  std::vector<Figure> notes;

  void AddCalls(const std::vector<double>& seconds);
};

/// A row's figures as they are shown. Each is a median, unless it is named for another quantile.
struct Summary {
  double result;
  std::optional<double> p50_us;
  std::optional<double> p99_us;
  std::optional<double> ceiling;
  std::optional<double> ratio;  ///< Of the store to the ceiling, round by round.
  std::optional<double> peer;
  std::optional<double> peer_ratio;
};

Summary Summarize(const Row& row);

/// A heading and an aligned table, without the columns that no row uses.
std::string FormatTable(const Plan& plan, const std::vector<Row>& rows);

}  // namespace kvtier::bench
