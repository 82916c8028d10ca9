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

double Gibibytes(uint64_t bytes) { return static_cast<double>(bytes) / kGiB; }

Json ToJson(const TierConfig& tier) {
  Json json{{"name", tier.name},
            {"type", TierTypeName(tier.type)},
            {"enabled", tier.enabled},
            {"high_watermark", tier.high_watermark},
            {"low_watermark", tier.low_watermark}};
  if (tier.capacity_bytes) json["capacity_gb"] = Gibibytes(*tier.capacity_bytes);
  if (tier.type == TierType::kMemory) {
    json["huge_pages"] = tier.huge_pages;
    json["prefault"] = tier.prefault;
    if (tier.numa_node) json["numa_node"] = *tier.numa_node;
    return json;
  }
  json["paths"] = ToJson(tier.paths);
  json["min_free_gb"] = Gibibytes(tier.min_free_bytes);
  json["direct_io"] = tier.direct_io;
  json["page_cache"] = tier.page_cache;
  json["io_engine"] = tier.io_engine == IoEngine::kThreads ? "threads" : "auto";
  json["queue_depth"] = tier.queue_depth;
  return json;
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

Result<std::string> ConfigToJson(const Config& config) {
  Json storage{{"fallback_local", {{"enabled", false}}},
               {"durability", config.durability == Durability::kStrict ? "strict" : "relaxed"},
               {"promote_on_read", config.promote_on_read},
               {"write_behind_gb", Gibibytes(config.write_behind_bytes)},
               {"copy_threads", config.copy_threads},
               {"recovery_wait_s", config.recovery_wait_s}};
  for (const TierConfig& tier : config.tiers) storage["tiers"].push_back(ToJson(tier));
  storage["timeouts"] = {{"call_s", config.timeouts.call_s},
                         {"per_gb_s", config.timeouts.per_gb_s},
                         {"flush_s", config.timeouts.flush_s}};
  storage["backpressure"]["circuit_breaker"] = {{"error_rate", config.circuit_breaker.error_rate},
                                                {"open_s", config.circuit_breaker.open_s}};

  std::string text = Dump({{"storage", storage}});
  const Result<Config> parsed = ParseConfig(text);
  KVTIER_TRY(parsed);
  if (*parsed != config) return Fail(ErrorCode::kConfig, "settings were lost in {}", text);
  return text;
}

Result<double> ParseFioRate(std::string_view report, const char* direction) {
  try {
    return Json::parse(report).at("jobs").at(0).at(direction).at("bw_bytes").get<double>();
  } catch (const Json::exception& error) {
    return Fail(ErrorCode::kIo, "cannot read fio's report: {}", error.what());
  }
}

}  // namespace kvtier::bench
