#include "block/namespace_text.h"

#include <charconv>

namespace kvtier {
namespace {

/// Moves the TEXT of a leading "LENGTH:TEXT" to `shown`, and skips `end` after it.
bool MoveCounted(std::string_view& rest, char end, std::string& shown) {
  size_t length = 0;
  const auto [stop, error] = std::from_chars(rest.begin(), rest.end(), length);
  rest = {stop, rest.end()};
  if (error != std::errc() || rest.size() < 2 || length > rest.size() - 2 || rest[0] != ':' ||
      rest[length + 1] != end) {
    return false;
  }
  shown += rest.substr(1, length);
  rest.remove_prefix(length + 2);
  return true;
}

}  // namespace

std::string NamespaceText(std::string_view encoded) {
  if (encoded.starts_with('n')) return std::string(encoded.substr(1));
  if (!encoded.starts_with('f')) return std::string(encoded);
  std::string shown;
  for (std::string_view rest = encoded.substr(1); !rest.empty();) {
    if (!shown.empty()) shown += ", ";
    if (!MoveCounted(rest, '=', shown) || !MoveCounted(rest, ',', shown += '='))
      return std::string(encoded);
  }
  return shown;
}

}  // namespace kvtier
