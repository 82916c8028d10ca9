#pragma once

#include "cli/bench/plan.h"

namespace kvtier::bench {

/// Fails if the plan's largest cell would not fit the free memory or the free disk space.
Result<> CheckBudget(const Plan& plan);

}  // namespace kvtier::bench
