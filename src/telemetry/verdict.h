#pragma once

#include <string>
#include <vector>

#include "pool/stats_fields.h"

namespace kvtier::telemetry {

struct Finding {
  std::string level;  ///< "bad", "warn" or "tip".
  std::string problem;
  std::string advice;  ///< Settings and commands are in backquotes. It quotes no one else's text.
};

/// Whether the cache helps, what is wrong, and what to change.
struct Verdict {
  std::string level;  ///< "good", "idle", "warn" or "bad".
  std::string headline;
  std::vector<Finding> findings;  ///< The worst first.
};

KVTIER_STATS_FIELDS(Finding) {
  KVTIER_STAT(level, None());
  KVTIER_STAT(problem, None());
  KVTIER_STAT(advice, None());
}

KVTIER_STATS_FIELDS(Verdict) {
  KVTIER_STAT(level, None());
  KVTIER_STAT(headline, None());
  KVTIER_STAT(findings, None());
}

/// What is failing in one pool, going by the time that its counters cover.
std::vector<Finding> FindFaults(const Stats& stats);

/// Adds to the `faults` what the hits and the estimates say.
Verdict Judge(const Stats& stats, std::vector<Finding> faults);

}  // namespace kvtier::telemetry
