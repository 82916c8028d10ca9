#include "telemetry/stats_json.h"

#include "telemetry/json_fields.h"

namespace kvtier {
namespace {

using telemetry::Json;

/// No list in Stats is longer. An item takes far more memory than the two bytes that can make one.
constexpr size_t kMaxListItems = 512;

template <typename T>
void FromJson(const Json& json, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    if (json.is_boolean()) value = json.get<bool>();
  } else if constexpr (std::is_integral_v<T>) {
    if (json.is_number_unsigned()) value = json.get<T>();
  } else if constexpr (std::is_same_v<T, TierType>) {
    for (uint8_t type = 0; type <= static_cast<uint8_t>(TierType::kS3); ++type) {
      if (json == telemetry::ToJson(TierType{type})) value = TierType{type};
    }
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (json.is_string()) value = json.get<std::string>();
  } else if constexpr (requires { value.has_value(); }) {
    if (json.is_object()) FromJson(json, value.emplace());
  } else if constexpr (requires { value.begin(); }) {
    if (!json.is_array()) return;
    if constexpr (requires { value.resize(0); }) value.resize(std::min(json.size(), kMaxListItems));
    for (size_t i = 0; i < std::min(json.size(), value.size()); ++i) FromJson(json[i], value[i]);
  } else {
    ForEachField(value, [&](const char* name, auto& field, Metric) {
      if (const auto found = json.find(name); found != json.end()) FromJson(*found, field);
    });
  }
}

}  // namespace

std::string StatsToJson(const Stats& stats) { return telemetry::ToJson(stats).dump(); }

Stats StatsFromJson(std::string_view text) {
  Stats stats;
  FromJson(Json::parse(text, nullptr, /*allow_exceptions=*/false), stats);
  return stats;
}

}  // namespace kvtier
