#include "block/namespace_text.h"

#include <charconv>

namespace kvtier {
namespace {

/// Takes "LENGTH:TEXT" and then `end` from the front.
std::optional<std::string_view> TakeCounted(std::string_view& rest, char end) {
  size_t length = 0;
  const auto parsed = std::from_chars(rest.data(), rest.data() + rest.size(), length);
  const auto digits = static_cast<size_t>(parsed.ptr - rest.data());
  if (parsed.ec != std::errc() || length > rest.size() || digits + length + 2 > rest.size() ||
      rest[digits] != ':' || rest[digits + 1 + length] != end) {
    return std::nullopt;
  }
  const std::string_view text = rest.substr(digits + 1, length);
  rest.remove_prefix(digits + length + 2);
  return text;
}

}  // namespace

std::optional<std::map<std::string, std::string>> SplitNamespace(std::string_view encoded) {
  if (!encoded.starts_with('f')) return std::nullopt;
  std::map<std::string, std::string> fields;
  for (encoded.remove_prefix(1); !encoded.empty();) {
    const auto name = TakeCounted(encoded, '=');
    const auto value = name ? TakeCounted(encoded, ',') : std::nullopt;
    if (!name || !value) return std::nullopt;
    fields.emplace(*name, *value);
  }
  return fields;
}

std::string NamespaceText(std::string_view encoded) {
  const auto fields = SplitNamespace(encoded);
  if (!fields) return std::string(encoded.substr(encoded.starts_with('n') ? 1 : 0));
  std::string shown;
  for (const auto& [name, value] : *fields)
    shown.append(shown.empty() ? "" : ", ").append(name).append("=").append(value);
  return shown;
}

}  // namespace kvtier
