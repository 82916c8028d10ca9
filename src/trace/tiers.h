#pragma once

#include <unistd.h>

#include <cstdint>

#include "kvtier/config.h"

namespace kvtier::trace {

inline uint64_t PhysicalMemoryBytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

/// Memory over disk, with default settings and no paths. A capacity of 0 leaves its tier out.
inline Config PlainTiers(uint64_t dram_bytes, uint64_t disk_bytes) {
  Config config;
  if (dram_bytes > 0) config.tiers.push_back({.name = "dram", .capacity_bytes = dram_bytes});
  if (disk_bytes > 0) {
    config.tiers.push_back({.name = "disk",
                            .type = TierType::kNvme,
                            .capacity_bytes = disk_bytes,
                            .min_free_bytes = kGiB});
  }
  return config;
}

/// A budget of 0 changes nothing.
inline void SetWriteBudget(Config& config, double tb_per_day) {
  for (TierConfig& tier : config.tiers) {
    if (tb_per_day > 0 && IsDisk(tier.type)) tier.write_budget_tb_per_day = tb_per_day;
  }
}

}  // namespace kvtier::trace
