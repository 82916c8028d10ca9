#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kvtier::trace {

/// Hit ratios, from 0 to 1, at one capacity.
struct ChartPoint {
  uint64_t dram_bytes;
  uint64_t disk_bytes;
  double ours;
  double lru;
  double optimal;
};

/// A bar for each point.
std::string ChartText(const std::vector<ChartPoint>& points);

/// Lines over the size of each point's last tier, which must rise from one to the next.
std::string ChartSvg(const std::vector<ChartPoint>& points);

}  // namespace kvtier::trace
