#include "trace/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "trace/report.h"

namespace kvtier::trace {
namespace {

constexpr int kBarColumns = 50;

// The picture, and the edges of the plot in it.
constexpr int kWidth = 760;
constexpr int kHeight = 440;
constexpr double kLeft = 64;
constexpr double kRight = 730;
constexpr double kTop = 64;
constexpr double kBottom = 376;
constexpr double kLabelWidth = 58;

struct Series {
  const char* name;
  double ChartPoint::* ratio;
  const char* colour;
  const char* dashes;
};

constexpr std::array<Series, 3> kSeries{{{"optimal", &ChartPoint::optimal, "#666666", "2 4"},
                                         {"LRU", &ChartPoint::lru, "#d55e00", "7 4"},
                                         {"kvtier", &ChartPoint::ours, "#0072b2", "none"}}};

/// The end of the axis, which is a whole number of tenths.
double TopRatio(const std::vector<ChartPoint>& points) {
  double top = 0.1;
  for (const ChartPoint& point : points)
    top = std::max({top, point.ours, point.lru, point.optimal});
  return std::ceil(top * 10) / 10;
}

uint64_t LastTierBytes(const ChartPoint& point) {
  return point.disk_bytes > 0 ? point.disk_bytes : point.dram_bytes;
}

std::string SvgText(double x, double y, const char* anchor, std::string_view text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     text);
}

}  // namespace

std::string ChartText(const std::vector<ChartPoint>& points) {
  const double top = TopRatio(points);
  const auto column = [&](double ratio) { return std::lround(ratio / top * kBarColumns); };
  std::string text =
      fmt::format("{:21}0%{:>{}}\n", "", fmt::format("{:.0f}%", 100 * top), kBarColumns - 1);
  for (const ChartPoint& point : points) {
    std::string bar(column(point.ours) + 1, '#');
    bar.resize(column(std::max({point.ours, point.lru, point.optimal})) + 1, '.');
    bar[column(point.lru)] = 'L';
    bar[column(point.optimal)] = column(point.optimal) == column(point.lru) ? '*' : 'O';
    std::string label = BytesText(point.dram_bytes);
    if (point.disk_bytes > 0) label += fmt::format(" + {}", BytesText(point.disk_bytes));
    text += fmt::format("{:>19}  {}\n", label, bar);
  }
  return text + fmt::format("{:21}# kvtier   L LRU   O optimal   * both\n", "");
}

std::string ChartSvg(const std::vector<ChartPoint>& points) {
  const double top = TopRatio(points);
  const auto log_size = [](const ChartPoint& point) { return std::log2(LastTierBytes(point)); };
  const double low = log_size(points.front()) - 0.4;
  const double high = log_size(points.back()) + 0.4;
  const auto x_of = [&](const ChartPoint& point) {
    return std::lerp(kLeft, kRight, (log_size(point) - low) / (high - low));
  };
  const auto y_of = [&](double ratio) { return std::lerp(kBottom, kTop, ratio / top); };

  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='sans-serif' font-size='13' fill='#222222'>\n"
      "<rect width='{0}' height='{1}' fill='#ffffff'/>\n"
      "<text x='{2}' y='30' font-size='17'>Hit ratio against capacity</text>\n",
      kWidth, kHeight, kLeft);
  const auto disk = std::ranges::find_if(points, &ChartPoint::disk_bytes);
  if (disk != points.end()) {
    const double edge = disk == points.begin() ? kLeft : (x_of(disk[-1]) + x_of(*disk)) / 2;
    svg += fmt::format("<rect x='{:.1f}' y='{}' width='{:.1f}' height='{}' fill='#f0f4f8'/>\n",
                       edge, kTop, kRight - edge, kBottom - kTop);
    svg += SvgText(kRight, kTop - 8, "end",
                   fmt::format("disk, under {} of DRAM", BytesText(disk->dram_bytes)));
  }
  if (disk != points.begin()) svg += SvgText(kLeft, kTop - 8, "start", "DRAM alone");
  const int percent_step = top > 0.25 ? 10 : 2;
  for (int percent = 0; percent <= std::lround(100 * top); percent += percent_step) {
    const double y = y_of(percent / 100.0);
    svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#d8d8d8'/>\n", kLeft, y, kRight);
    svg += SvgText(kLeft - 8, y + 4, "end", fmt::format("{}%", percent));
  }
  for (double free_from = 0; const ChartPoint& point : points) {
    if (x_of(point) < free_from) continue;
    svg += SvgText(x_of(point), kBottom + 20, "middle", BytesText(LastTierBytes(point)));
    free_from = x_of(point) + kLabelWidth;
  }
  svg += SvgText((kLeft + kRight) / 2, kBottom + 46, "middle", "Capacity of each node");

  for (double key_x = kRight - 84; const Series& series : kSeries) {
    std::string path = fmt::format("M{} 25h28", key_x);
    for (const ChartPoint& point : points) {
      const double y = y_of(point.*series.ratio);
      path += fmt::format("{}{:.1f} {:.1f}", &point == points.data() ? 'M' : 'L', x_of(point), y);
      svg += fmt::format(
          "<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'><title>{}: {}</title></circle>\n",
          x_of(point), y, series.colour, series.name, PercentText(point.*series.ratio));
    }
    svg += fmt::format(
        "<path d='{}' fill='none' stroke='{}' stroke-width='2' stroke-dasharray='{}'/>\n", path,
        series.colour, series.dashes);
    svg += SvgText(key_x + 34, 30, "start", series.name);
    key_x -= 92;
  }
  return svg + "</svg>\n";
}

}  // namespace kvtier::trace
