#pragma once

#include <array>
#include <chrono>
#include <deque>
#include <map>
#include <string>

#include "base/clock.h"
#include "telemetry/json_fields.h"

namespace kvtier::telemetry {

/// The past of one pool, or of a cluster's nodes, in bounded memory. Not thread-safe.
class History {
 public:
  /// By node, or under "" for a pool's own.
  using Sample = std::map<std::string, const Stats*>;

  /// How far back Recent() reaches, give or take a tenth.
  static constexpr auto kWindow = std::chrono::minutes(5);

  void Add(const Sample& sample, TimePoint now);

  /// `stats`, with counters and an uptime that cover only the window.
  [[nodiscard]] Stats Recent(const std::string& id, const Stats& stats) const;
  /// The pools that have gone within the window and not come back, with when each was last seen.
  [[nodiscard]] const std::map<std::string, TimePoint>& departed() const { return departed_; }
  /// The traffic of all pools together, at three scales.
  [[nodiscard]] Json Charts(TimePoint now) const;

 private:
  struct Point {
    TimePoint begin;
    TimePoint end;
    uint64_t lookup_keys = 0;
    uint64_t lookup_hits = 0;
    uint64_t read_bytes = 0;
    uint64_t written_bytes = 0;
  };
  struct Chart {
    std::chrono::seconds span;
    std::deque<Point> points;
  };
  struct Past {
    Stats last;
    std::deque<std::pair<TimePoint, Stats>> marks;
  };

  std::optional<TimePoint> sampled_;
  std::map<std::string, Past> pools_;
  std::map<std::string, TimePoint> departed_;
  std::array<Chart, 3> charts_ = {{{kWindow}, {std::chrono::hours(1)}, {std::chrono::hours(24)}}};
};

}  // namespace kvtier::telemetry
