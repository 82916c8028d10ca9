#pragma once

#include <string>
#include <string_view>

namespace kvtier {

/// Any bytes as one line of valid UTF-8 that a terminal only displays. Control characters, marks
/// that turn the direction of writing, and invalid bytes become escapes such as \x1b.
std::string Printable(std::string_view text);

}  // namespace kvtier
