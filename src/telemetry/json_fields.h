#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <type_traits>

#include "base/printable.h"
#include "pool/stats_fields.h"

namespace kvtier::telemetry {

using Json = nlohmann::json;

/// For any struct that has a ForEachField(), and any of its members.
template <typename T>
Json ToJson(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, TierType>) {
    return std::string(TierTypeName(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    return Printable(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? ToJson(*value) : Json();
  } else if constexpr (requires { value.second; }) {
    return Json::array({ToJson(value.first), ToJson(value.second)});
  } else if constexpr (requires { value.begin(); }) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(ToJson(item));
    return list;
  } else {
    Json object = Json::object();
    ForEachField(
        value, [&](const char* name, const auto& field, Metric) { object[name] = ToJson(field); });
    return object;
  }
}

}  // namespace kvtier::telemetry
