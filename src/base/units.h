#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

// Figures as people read them. A figure that there is none of is a dash.

namespace kvtier {

inline std::string BytesText(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, unit == 0 ? 0 : 1, kUnits.at(unit));
}

inline std::string PercentText(std::optional<double> ratio) {
  return ratio ? fmt::format("{:.0f}%", 100 * *ratio) : "-";
}

inline std::string TimeText(std::optional<double> seconds) {
  if (!seconds) return "-";
  if (*seconds < 0.9995e-3) return fmt::format("{:.3g} us", *seconds * 1e6);
  if (*seconds > 0 && *seconds < 0.9995) return fmt::format("{:.3g} ms", *seconds * 1e3);
  if (*seconds < 120) return fmt::format("{:.3g} s", *seconds);
  if (*seconds < 2 * 3600) return fmt::format("{:.0f} min", *seconds / 60);
  if (*seconds < 48 * 3600) return fmt::format("{:.0f} h", *seconds / 3600);
  return fmt::format("{:.0f} days", *seconds / (24 * 3600));
}

inline std::string CountText(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace kvtier
