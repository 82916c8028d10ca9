#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"

namespace kvtier::trace {

inline Result<nlohmann::json> ParseObject(std::string_view text) {
  try {
    auto value = nlohmann::json::parse(text);
    if (value.is_object()) return value;
    return Fail(ErrorCode::kInvalidArgument, "it is a JSON {}, and not an object",
                value.type_name());
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > text.size())
      return Fail(ErrorCode::kInvalidArgument, "its JSON ends too early");
    return Fail(ErrorCode::kInvalidArgument, "it is not valid JSON at byte {}", error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    return Fail(ErrorCode::kInvalidArgument, "it has a number that is too large");
  }
}

/// The start of a value, for a message.
inline std::string Shown(const nlohmann::json& value) {
  if (value.is_structured()) return fmt::format("an {}", value.type_name());
  return value.dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 40);
}

}  // namespace kvtier::trace
