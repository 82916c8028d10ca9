#pragma once

#include <string_view>

namespace kvtier {

/// Whether an ObjectStore could have been given this name.
inline bool IsObjectName(std::string_view name) {
  return !name.empty() && !name.starts_with('/') && !name.ends_with('/') &&
         name.find("//") == std::string_view::npos &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-/") == std::string_view::npos;
}

}  // namespace kvtier
