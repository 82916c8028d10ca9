#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kvtier/config.h"
#include "trace/workload.h"

namespace kvtier::trace {

struct ReplayOptions {
  std::string config_file;
  /// If either is set, no config is read.
  uint64_t dram_bytes = 0;
  uint64_t disk_bytes = 0;
  std::optional<Eviction> policy;
  double write_budget_tb_per_day = 0;
  bool payloads = false;
  double speed = 0;
  bool json = false;
};

inline constexpr std::array kPolicyNames{std::pair{"adaptive", Eviction::kAdaptive},
                                         std::pair{"prefix_aware_lru", Eviction::kPrefixAwareLru},
                                         std::pair{"lru", Eviction::kLru}};

/// The tiers and rules to replay with. It has nothing that leads to a live cache.
Result<Config> ReplayConfig(const ReplayOptions& options);

/// Plays the trace, and prints a report. Payloads go in `folders`, which the caller removes. The
/// run ends early if `check` fails.
Result<> Replay(const Workload& workload, Config config, const ReplayOptions& options,
                const std::vector<std::filesystem::path>& folders,
                const std::function<Result<>()>& check);

}  // namespace kvtier::trace
