#include "telemetry/history.h"

#include <utility>

#include "telemetry/arithmetic.h"

namespace kvtier::telemetry {
namespace {

constexpr int kPointsPerChart = 150;
constexpr auto kMarkInterval = std::chrono::seconds(30);

}  // namespace

void History::Add(const Sample& sample, TimePoint now) {
  std::erase_if(departed_, [&](const auto& entry) {
    return sample.contains(entry.first) || now - entry.second >= kWindow;
  });
  for (const auto& [id, past] : pools_) {
    if (!sample.contains(id)) departed_[id] = sampled_.value_or(now);
  }
  std::erase_if(pools_, [&](const auto& entry) { return !sample.contains(entry.first); });
  Stats traffic;
  for (const auto& [id, stats] : sample) {
    const auto [at, fresh] = pools_.try_emplace(id);
    Past& past = at->second;
    // What a node did before it was first seen would be one spike.
    if (!fresh) AddUp(traffic, Since(*stats, past.last));
    if (past.last.epoch != stats->epoch) past.marks.clear();
    past.last = *stats;
    past.last.attached.clear();
    if (past.marks.empty() || now - past.marks.back().first >= kMarkInterval)
      past.marks.emplace_back(now, past.last);
    while (past.marks.size() > 1 && now - past.marks[1].first >= kWindow) past.marks.pop_front();
  }
  const std::optional<TimePoint> begin = std::exchange(sampled_, now);
  if (!begin) return;
  for (auto& [span, points] : charts_) {
    if (points.empty() || points.back().end - points.back().begin >= span / kPointsPerChart)
      points.push_back({*begin});
    Point& point = points.back();
    point.end = now;
    point.lookup_keys += traffic.lookup_keys;
    point.lookup_hits += traffic.lookup_hits;
    point.read_bytes += traffic.read_bytes;
    point.written_bytes += traffic.written_bytes;
    while (now - points.front().end > span) points.pop_front();
  }
}

Stats History::Recent(const std::string& id, const Stats& stats) const {
  const auto past = pools_.find(id);
  if (past == pools_.end() ||
      std::cmp_less(stats.uptime_seconds, std::chrono::seconds(kWindow).count()))
    return stats;
  const Stats& earlier = past->second.marks.front().second;
  Stats recent = Since(stats, earlier);
  if (stats.epoch == earlier.epoch)
    recent.uptime_seconds -= std::min(recent.uptime_seconds, earlier.uptime_seconds);
  return recent;
}

Json History::Charts(TimePoint now) const {
  const auto seconds = [](auto time) {
    return static_cast<double>(time / std::chrono::milliseconds(1)) / 1000;
  };
  Json charts = Json::array();
  for (const auto& [span, points] : charts_) {
    Json list = Json::array();
    for (const Point& point : points) {
      Json& item = list.emplace_back();
      item["age_seconds"] = seconds(now - point.end);
      item["seconds"] = seconds(point.end - point.begin);
      item["lookup_keys"] = point.lookup_keys;
      item["lookup_hits"] = point.lookup_hits;
      item["read_bytes"] = point.read_bytes;
      item["written_bytes"] = point.written_bytes;
    }
    Json& chart = charts.emplace_back();
    chart["span_seconds"] = span.count();
    chart["points"] = std::move(list);
  }
  return charts;
}

}  // namespace kvtier::telemetry
