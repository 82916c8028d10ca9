#include "cli/bench/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace kvtier::bench {
namespace {

using Json = nlohmann::ordered_json;

/// Paths need not be UTF-8, and JSON must be.
std::string Dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

Json OrNull(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json ToJson(const std::vector<Figure>& figures) {
  Json json = Json::object();
  for (const Figure& figure : figures) json[figure.name] = figure.value;
  return json;
}

Json ToJson(const Paths& paths) { return std::vector<std::string>(paths.begin(), paths.end()); }

Json ToJson(const Row& row) {
  const Summary summary = Summarize(row);
  const Cell& cell = row.cell;
  return {{"tier", cell.kind->tier},
          {"op", cell.kind->op},
          {"case", cell.kind->variant},
          {"block_bytes", cell.shape.block_bytes},
          {"blocks", cell.shape.blocks},
          {"batch", cell.shape.batch},
          {"threads", cell.shape.threads},
          {"result", summary.result},
          {"unit", row.unit},
          {"p50_us", OrNull(summary.p50_us)},
          {"p99_us", OrNull(summary.p99_us)},
          {"ceiling", OrNull(summary.ceiling)},
          {"ratio", OrNull(summary.ratio)},
          {"peer", OrNull(summary.peer)},
          {"peer_ratio", OrNull(summary.peer_ratio)},
          {"rounds", row.rounds},
          {"ceiling_rounds", row.ceiling_rounds},
          {"peer_rounds", row.peer_rounds},
          {"ceiling_sweep", ToJson(row.ceiling_sweep)},
          {"access", row.access},
          {"notes", ToJson(row.notes)}};
}

}  // namespace

std::string FormatJson(const Plan& plan, const std::vector<Row>& rows) {
  Json cells = Json::array();
  for (const Row& row : rows) cells.push_back(ToJson(row));
  return Dump({{"version", Version()},
               {"api", plan.options.api},
               {"cpu", CpuModel()},
               {"cores", Cores()},
               {"working_set_bytes", plan.working_set_bytes},
               {"copy_threads", plan.settings.copy_threads},
               {"pieces", plan.options.pieces},
               {"misalign", plan.options.misalign},
               {"paths", ToJson(plan.paths)},
               {"cells", cells}}) +
         "\n";
}

Result<double> ParseFioRate(std::string_view report, const char* direction) {
  try {
    return Json::parse(report).at("jobs").at(0).at(direction).at("bw_bytes").get<double>();
  } catch (const Json::exception& error) {
    return Fail(ErrorCode::kIo, "cannot read fio's report: {}", error.what());
  }
}

}  // namespace kvtier::bench
