#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "trace/chart.h"
#include "trace/plan.h"
#include "trace/report.h"

namespace kvtier::trace {
namespace {

class PlanReport {
 public:
  explicit PlanReport(const Plan& plan)
      : plan_(plan), workload_(plan.workload), options_(plan.options) {}

  [[nodiscard]] std::vector<ChartPoint> Points() const {
    std::vector<ChartPoint> points;
    points.reserve(plan_.rows.size());
    for (const PlanRow& row : plan_.rows) {
      points.push_back({row.dram_bytes, row.disk_bytes, Share(row.ours.hits), Share(row.lru_hits),
                        Share(row.optimal_hits)});
    }
    return points;
  }

  /// The points that lie on one line: memory alone, and then larger disks under the most of it.
  [[nodiscard]] std::vector<ChartPoint> Curve() const {
    std::vector<ChartPoint> points = Points();
    std::erase_if(points, [most = points.back().dram_bytes](const ChartPoint& point) {
      return point.disk_bytes > 0 && (point.dram_bytes < most || point.disk_bytes <= most);
    });
    return points;
  }

  [[nodiscard]] std::string Text() const {
    std::vector<std::vector<std::string>> rows{{"DRAM", "disk", "kvtier", "LRU", "optimal",
                                                "from DRAM", "TB/day", "DWPD", "tokens saved"}};
    for (const PlanRow& row : plan_.rows) {
      const auto tokens = TokensSaved(workload_, row.ours);
      rows.push_back({BytesText(row.dram_bytes),
                      row.disk_bytes > 0 ? BytesText(row.disk_bytes) : "-",
                      PercentText(Share(row.ours.hits)), PercentText(Share(row.lru_hits)),
                      PercentText(Share(row.optimal_hits)), PercentText(FromDram(row)),
                      NumberText(Writes(row)), NumberText(DriveWrites(row)),
                      tokens ? CountText(*tokens) : "-"});
    }
    return fmt::format("{}{}\n{}\n{}\n{}\n", TraceText(workload_), Setting(), TableText(rows),
                       ChartText(Points()), Advice("\n"));
  }

  [[nodiscard]] nlohmann::json Json() const {
    nlohmann::json json;
    json["trace"] = TraceJson(workload_);
    json["nodes"] = options_.nodes;
    json["engine_hit_ratio"] = Share(plan_.engine_hits);
    json["possible_hit_ratio"] = Share(plan_.possible_hits);
    json["advice"] = Advice(" ");
    json["recommended"] = nullptr;
    for (const PlanRow& row : plan_.rows) {
      nlohmann::json& entry = json["rows"].emplace_back();
      entry["dram_bytes"] = row.dram_bytes;
      entry["disk_bytes"] = row.disk_bytes;
      entry["hit_ratio"] = Share(row.ours.hits);
      entry["lru_hit_ratio"] = Share(row.lru_hits);
      entry["optimal_hit_ratio"] = Share(row.optimal_hits);
      entry["share_from_dram"] = FromDram(row);
      entry["written_tb_per_day"] = OrNull(Writes(row));
      entry["drive_writes_per_day"] = OrNull(DriveWrites(row));
      entry["tokens_saved"] = OrNull(TokensSaved(workload_, row.ours));
      if (&row == Recommended()) json["recommended"] = entry;
    }
    return json;
  }

 private:
  [[nodiscard]] double Share(uint64_t hits) const { return Ratio(hits, workload_.asked_blocks); }

  static double FromDram(const PlanRow& row) {
    const std::vector<TierStats>& tiers = row.ours.stats.tiers;
    return row.disk_bytes == 0 ? 1 : Ratio(tiers[0].hits, tiers[0].hits + tiers[1].hits);
  }

  /// Terabytes a day, to the disk of one node.
  [[nodiscard]] std::optional<double> Writes(const PlanRow& row) const {
    if (row.disk_bytes == 0) return std::nullopt;
    return TerabytesADay(workload_, row.ours.stats.tiers[1].written_bytes / options_.nodes);
  }

  [[nodiscard]] std::optional<double> DriveWrites(const PlanRow& row) const {
    const std::optional<double> terabytes = Writes(row);
    if (!terabytes) return std::nullopt;
    return *terabytes * 1e12 / static_cast<double>(row.disk_bytes);
  }

  /// The least memory, and then the least disk, that reaches the target.
  [[nodiscard]] const PlanRow* Recommended() const {
    const auto row = std::ranges::find_if(plan_.rows, [&](const PlanRow& each) {
      return each.ours.hits > 0 &&
             100 * each.ours.hits >= options_.target_percent * plan_.possible_hits;
    });
    return row == plan_.rows.end() ? nullptr : &*row;
  }

  [[nodiscard]] std::string Setting() const {
    std::string text;
    if (options_.nodes > 1) {
      text += fmt::format(
          "{} nodes share this traffic, and pool one copy of each block, which a request finds "
          "from any of them.\nSizes and writes are each node's.\n",
          options_.nodes);
    }
    if (options_.engine_cache_bytes == 0) return text;
    if (options_.nodes > 1) {
      text += options_.routing == Routing::kPrefix
                  ? "A request goes to the node that last had most of its prompt, or else to the "
                    "next in turn.\n"
                  : "Requests go to the nodes in turn.\n";
    }
    return text +
           fmt::format(
               "The engine's own {} serves {} of the blocks. The ratios below come on top.\n",
               BytesText(options_.engine_cache_bytes), PercentText(Share(plan_.engine_hits)));
  }

  [[nodiscard]] std::string Purchase(const PlanRow& row) const {
    std::string text = BytesText(row.dram_bytes) + " of DRAM";
    if (row.disk_bytes > 0) text += fmt::format(" and {} of disk", BytesText(row.disk_bytes));
    if (options_.nodes > 1) text += fmt::format(" for each of the {} nodes", options_.nodes);
    return text;
  }

  [[nodiscard]] std::string Advice(std::string_view gap) const {
    if (plan_.possible_hits == 0)
      return "Buy nothing: no block that reaches kvtier in this trace is asked for again.";
    const PlanRow* chosen = Recommended();
    const PlanRow& row =
        chosen != nullptr ? *chosen
                          : *std::ranges::max_element(
                                plan_.rows, {}, [](const PlanRow& each) { return each.ours.hits; });
    std::string text =
        chosen != nullptr
            ? fmt::format("Buy {}: that gives", Purchase(row))
            : fmt::format("None of these sizes gets {}% of the possible hits.{}The best, {}, gives",
                          options_.target_percent, gap, Purchase(row));
    text += fmt::format(" a hit ratio of {}, and no size gives more than {}.",
                        PercentText(Share(row.ours.hits)), PercentText(Share(plan_.possible_hits)));
    if (Writes(row)) {
      text +=
          fmt::format("{}That disk takes {} TB a day: {} GB/s, or {} drive writes a day{}.", gap,
                      NumberText(Writes(row)), NumberText(*Writes(row) * 1e3 / 86400),
                      NumberText(DriveWrites(row)),
                      options_.write_budget_tb_per_day > 0 ? "" : ". For less, try --write-budget");
    }
    return text + fmt::format(
                      "{}The trace starts cold and lasts {}; a longer one may find a use for more.",
                      gap, DurationText(workload_.seconds()));
  }

  const Plan& plan_;
  const Workload& workload_;
  const PlanOptions& options_;
};

}  // namespace

Result<> ReportPlan(const Plan& plan) {
  const PlanReport report(plan);
  if (plan.options.json) {
    PrintJson(report.Json());
  } else {
    fmt::print("{}", report.Text());
  }
  const std::string& path = plan.options.svg_file;
  if (path.empty()) return {};
  std::ofstream file(path);
  file << ChartSvg(report.Curve()) << std::flush;
  return file ? Result<>() : FailErrno("write", path);
}

}  // namespace kvtier::trace
