#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "kvtier/status.h"

namespace kvtier::trace {

/// The bare NaN and Infinity that Python writes are read as strings.
Result<nlohmann::json> ParseObject(std::string_view text);

/// The start of a value, for a message.
std::string Shown(const nlohmann::json& value);

}  // namespace kvtier::trace
