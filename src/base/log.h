#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace kvtier {

/// Writes a line to standard error. Lines from one `site` are dropped past ten in a minute.
void WriteWarning(const void* site, std::string_view message);

template <typename... Args>
void Warn(fmt::format_string<Args...> format, Args&&... args) {
  WriteWarning(fmt::string_view(format).data(), fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace kvtier
