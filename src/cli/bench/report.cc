#include "cli/bench/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

struct Column {
  std::string_view title;
  bool right_aligned;
};

constexpr std::array<Column, 15> kColumns{{{"tier", false},
                                           {"op", false},
                                           {"case", false},
                                           {"block", true},
                                           {"batch", true},
                                           {"threads", true},
                                           {"result", true},
                                           {"unit", false},
                                           {"p50 us", true},
                                           {"p99 us", true},
                                           {"ceiling", true},
                                           {"ratio", true},
                                           {"peer", true},
                                           {"vs peer", true},
                                           {"notes", false}}};
using Line = std::array<std::string, kColumns.size()>;

std::optional<double> QuantileOf(const std::vector<double>& values, double share) {
  return values.empty() ? std::nullopt : std::optional(Quantile(values, share));
}

std::optional<double> MedianRatio(const std::vector<double>& store, std::vector<double> rival) {
  for (size_t round = 0; round < rival.size(); ++round) rival[round] = store[round] / rival[round];
  return QuantileOf(rival, 0.5);
}

/// About three significant digits, and never an exponent.
std::string Number(std::optional<double> value) {
  if (!value) return "";
  const double size = std::abs(*value);
  return fmt::format("{:.{}f}", *value, size >= 100 ? 0 : size >= 10 ? 1 : 2);
}

Line MakeLine(const Row& row) {
  const Summary summary = Summarize(row);
  const CellKind& kind = *row.cell.kind;
  const Shape& shape = row.cell.shape;
  std::vector<std::string> notes;
  if (!row.ceiling_sweep.empty()) notes.push_back("ceiling: " + row.ceiling_sweep.front().name);
  if (row.ceiling_sweep.empty()) notes.push_back(fmt::format("{} blocks", shape.blocks));
  for (const Figure& note : row.notes) notes.push_back(note.name + " " + Number(note.value));
  return {std::string(kind.tier),
          std::string(kind.op),
          std::string(kind.variant),
          SizeText(shape.block_bytes),
          std::to_string(shape.batch),
          std::to_string(shape.threads),
          Number(summary.result),
          std::string(row.unit),
          Number(summary.p50_us),
          Number(summary.p99_us),
          Number(summary.ceiling),
          Number(summary.ratio),
          Number(summary.peer),
          Number(summary.peer_ratio),
          fmt::format("{}", fmt::join(notes, ", "))};
}

std::string Heading(const Plan& plan) {
  std::string text = fmt::format(
      "kvtier {}, {} API, on {} cores of {}\nworking set {}, copy threads {}, pieces {}, "
      "misalign {}",
      Version(), plan.options.api, Cores(), CpuModel(), SizeText(plan.working_set_bytes),
      plan.settings.copy_threads, plan.options.pieces, plan.options.misalign);
  for (const auto& path : plan.paths) text += ", disk " + path.native();
  return text + "\n\n";
}

}  // namespace

void Row::AddCalls(const std::vector<double>& seconds) {
  for (const double call : seconds) call_us.push_back(call * 1e6);
}

Summary Summarize(const Row& row) {
  return {.result = Median(row.rounds),
          .p50_us = QuantileOf(row.call_us, 0.5),
          .p99_us = QuantileOf(row.call_us, 0.99),
          .ceiling = QuantileOf(row.ceiling_rounds, 0.5),
          .ratio = MedianRatio(row.rounds, row.ceiling_rounds),
          .peer = QuantileOf(row.peer_rounds, 0.5),
          .peer_ratio = MedianRatio(row.rounds, row.peer_rounds)};
}

std::string FormatTable(const Plan& plan, const std::vector<Row>& rows) {
  std::vector<Line> lines(1);
  for (const Row& row : rows) lines.push_back(MakeLine(row));

  std::array<size_t, kColumns.size()> widths{};
  for (size_t i = 0; i < kColumns.size(); ++i) {
    for (const Line& line : lines) widths[i] = std::max(widths[i], line[i].size());
    if (widths[i] > 0) widths[i] = std::max(widths[i], kColumns[i].title.size());
    lines.front()[i] = kColumns[i].title;
  }

  std::string text = Heading(plan);
  for (const Line& line : lines) {
    for (size_t i = 0; i < kColumns.size(); ++i) {
      if (widths[i] == 0) continue;
      text += kColumns[i].right_aligned ? fmt::format("{:>{}}  ", line[i], widths[i])
                                        : fmt::format("{:<{}}  ", line[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace kvtier::bench
