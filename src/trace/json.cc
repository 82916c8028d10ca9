#include "trace/json.h"

#include "base/error.h"

namespace kvtier::trace {
namespace {

std::string QuoteNonFinite(std::string_view text) {
  std::string quoted;
  quoted.reserve(text.size());
  for (bool in_string = false; !text.empty();) {
    size_t length = in_string && text.front() == '\\' ? 2 : 1;
    in_string ^= text.front() == '"';
    const char* quote = "";
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !text.starts_with(word)) continue;
      length = word.size();
      quote = "\"";
    }
    const std::string_view token = text.substr(0, length);
    quoted.append(quote).append(token).append(quote);
    text.remove_prefix(token.size());
  }
  return quoted;
}

}  // namespace

Result<nlohmann::json> ParseObject(std::string_view text) {
  std::string quoted;
  if (text.find("NaN") != std::string_view::npos || text.find("Infinity") != std::string_view::npos)
    text = quoted = QuoteNonFinite(text);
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

std::string Shown(const nlohmann::json& value) {
  if (value.is_structured()) return fmt::format("an {}", value.type_name());
  return value.dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 40);
}

}  // namespace kvtier::trace
