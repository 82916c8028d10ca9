#include "base/printable.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>

namespace kvtier {
namespace {

bool IsHarmless(char32_t c) {
  const auto within = [c](char32_t first, char32_t last) { return c >= first && c <= last; };
  return c >= ' ' && c <= 0x10FFFF && c != 0x61C && !within(0x7F, 0x9F) &&
         !within(0x200E, 0x200F) && !within(0x2028, 0x202E) && !within(0x2066, 0x2069) &&
         !within(0xD800, 0xDFFF);
}

/// The length of the first character if it is well formed and harmless, or else 0.
size_t HarmlessLength(std::string_view text) {
  constexpr std::array<char32_t, 5> kLeast = {0, 0, 0x80, 0x800, 0x10000};
  const auto first = static_cast<uint8_t>(text.front());
  const auto length = static_cast<size_t>(std::countl_one(first));
  if (length == 0) return IsHarmless(first) ? 1 : 0;
  if (length == 1 || length >= kLeast.size() || length > text.size()) return 0;
  char32_t c = first & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    c = c << 6 | (next & 0x3F);
  }
  return c >= kLeast[length] && IsHarmless(c) ? length : 0;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string shown;
  shown.reserve(text.size());
  while (!text.empty()) {
    if (const size_t length = HarmlessLength(text); length > 0) {
      shown += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(text.front()));
      text.remove_prefix(1);
    }
  }
  return shown;
}

}  // namespace kvtier
