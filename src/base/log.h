#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string_view>
#include <utility>

#include "kvtier/config.h"

namespace kvtier {

/// For the whole process, which starts at kWarning.
void SetLogLevel(LogLevel level);
[[nodiscard]] bool Logs(LogLevel level);

/// Writes a line to standard error. Above kDebug, lines from one `site` are dropped past ten in a
/// minute, and its next line says how many were.
void WriteLog(LogLevel level, const void* site, std::string_view message);
/// The same for output that a setting asked for. Only kOff holds it back.
void WriteRequested(std::string_view message);
[[nodiscard]] uint64_t DroppedLogLines();

template <typename... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (!Logs(level)) return;
  WriteLog(level, fmt::string_view(format).data(),
           fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void Warn(fmt::format_string<Args...> format, Args&&... args) {
  Log(LogLevel::kWarning, format, std::forward<Args>(args)...);
}

}  // namespace kvtier
