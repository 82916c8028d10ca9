#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trace/engines.h"
#include "trace/score.h"
#include "trace/workload.h"

namespace kvtier::trace {

/// Capacities and the budget are those of one node.
struct PlanOptions {
  std::vector<uint64_t> dram_bytes;
  std::vector<uint64_t> disk_bytes;
  uint32_t nodes = 1;
  uint64_t engine_cache_bytes = 0;
  Routing routing = Routing::kPrefix;
  double write_budget_tb_per_day = 0;
  /// The share of all possible hits that is worth buying.
  uint32_t target_percent = 90;
  std::string svg_file;
  bool json = false;
};

struct PlanRow {
  uint64_t dram_bytes = 0;
  uint64_t disk_bytes = 0;
  Score ours{};
  uint64_t lru_hits = 0;
  uint64_t optimal_hits = 0;
};

struct Plan {
  const Workload& workload;
  const PlanOptions& options;
  uint64_t engine_hits = 0;
  uint64_t possible_hits = 0;   ///< With no limit on capacity.
  std::vector<PlanRow> rows{};  ///< By memory, and then by disk.
};

/// Cuts from `workload` what the engines' own caches serve.
Result<Plan> MakePlan(Workload& workload, const PlanOptions& options);

/// Prints it, and writes the chart's file if one is wanted.
Result<> ReportPlan(const Plan& plan);

}  // namespace kvtier::trace
