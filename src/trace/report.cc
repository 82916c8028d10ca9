#include "trace/report.h"

#include <fmt/format.h>

#include <algorithm>

namespace kvtier::trace {

double Ratio(uint64_t part, uint64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

std::optional<double> TerabytesADay(const Workload& workload, uint64_t bytes) {
  if (workload.seconds() == 0) return std::nullopt;
  return static_cast<double>(bytes) / 1e12 * 86400 / workload.seconds();
}

std::optional<uint64_t> TokensSaved(const Workload& workload, const Score& score) {
  if (workload.has_requests()) return score.hit_tokens;
  if (workload.model.bytes_per_token == 0) return std::nullopt;
  return score.hit_bytes / workload.model.bytes_per_token;
}

std::string BytesText(uint64_t bytes) {
  auto number = static_cast<double>(bytes);
  const char* unit = "B";
  for (const char* larger : {"KiB", "MiB", "GiB", "TiB", "PiB"}) {
    if (number < 1024) break;
    number /= 1024;
    unit = larger;
  }
  return fmt::format("{} {}", NumberText(number), unit);
}

std::string CountText(uint64_t count) {
  std::string text = std::to_string(count);
  for (size_t at = text.size(); at > 3;) text.insert(at -= 3, 1, ',');
  return text;
}

std::string PercentText(double ratio) { return fmt::format("{:.1f}%", 100 * ratio); }

std::string NumberText(std::optional<double> number) {
  if (!number) return "-";
  return *number >= 100 ? fmt::format("{:.0f}", *number) : fmt::format("{:.3g}", *number);
}

std::string DurationText(double seconds) {
  if (seconds < 120) return NumberText(seconds) + " s";
  return seconds < 7200 ? NumberText(seconds / 60) + " min" : NumberText(seconds / 3600) + " h";
}

std::string TableText(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      text += fmt::format("{:>{}}", row[i], widths[i] + (i > 0 ? 2 : 0));
    text += '\n';
  }
  return text;
}

std::string TraceText(const Workload& workload) {
  std::string text = fmt::format(
      "{}: {} {} in {}; {} distinct blocks, {}.\n", workload.name, CountText(workload.events),
      workload.has_requests() ? "requests" : "calls", DurationText(workload.seconds()),
      CountText(workload.sizes.size()), BytesText(workload.working_set_bytes));
  if (const Model& model = workload.model; !model.description.empty())
    text +=
        fmt::format("A token takes {}: {}.\n", BytesText(model.bytes_per_token), model.description);
  const Gaps& gaps = workload.gaps;
  if (gaps.misses)
    text += "It has only the calls that succeeded, so ratios are shares of the hits that it had.\n";
  if (gaps.dropped_calls > 0) {
    text += fmt::format("Warning: {} calls were not recorded, since the disk was slow or full.\n",
                        CountText(gaps.dropped_calls));
  }
  if (gaps.cut_records > 0)
    text +=
        fmt::format("Warning: records that were cut short, and left out: {}.\n", gaps.cut_records);
  if (gaps.full) text += "Warning: the recording stopped when it reached max_gb.\n";
  return text;
}

nlohmann::json TraceJson(const Workload& workload) {
  nlohmann::json json;
  json["format"] = workload.format;
  json["events"] = workload.events;
  json["seconds"] = workload.seconds();
  json["namespaces"] = workload.scopes;
  json["distinct_blocks"] = workload.sizes.size();
  json["working_set_bytes"] = workload.working_set_bytes;
  json["asked_blocks"] = workload.asked_blocks;
  json["dropped_calls"] = workload.gaps.dropped_calls;
  json["cut_records"] = workload.gaps.cut_records;
  json["reached_max_gb"] = workload.gaps.full;
  if (workload.model.bytes_per_token > 0) json["bytes_per_token"] = workload.model.bytes_per_token;
  if (workload.has_requests()) {
    json["tokens"] = workload.tokens;
  } else {
    json["recorded_hits"] = workload.recorded_hits;
  }
  return json;
}

void PrintJson(const nlohmann::json& report) {
  fmt::print("{}\n", report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace kvtier::trace
