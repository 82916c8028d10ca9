#include "config/problem.h"

#include <yaml-cpp/emitter.h>

#include <algorithm>
#include <locale>
#include <numeric>
#include <vector>

namespace kvtier::config {
namespace {

constexpr size_t kMaxQuotedBytes = 200;

size_t EditDistanceIgnoringCase(std::string_view word, std::string_view lower_case) {
  std::vector<size_t> row(lower_case.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : word) {
    const char lower = std::tolower(letter, std::locale::classic());
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (lower == lower_case[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string Problem::Describe(std::string_view file) const {
  if (!file.empty()) {
    return place_.line > 0 ? fmt::format("{}:{}: {}", file, place_.line, what())
                           : fmt::format("{}: {}", file, what());
  }
  if (!place_.key.empty()) return fmt::format("{}: {}", place_.key, what());
  return place_.line > 0 ? fmt::format("line {}: {}", place_.line, what()) : what();
}

std::string Quote(std::string_view text) {
  // Not fmt's "{:?}", which in fmt 9 asserts on bytes that are not UTF-8.
  YAML::Emitter quoted;
  quoted << YAML::DoubleQuoted << std::string(text.substr(0, kMaxQuotedBytes));
  return std::string(quoted.c_str()) + (text.size() > kMaxQuotedBytes ? "..." : "");
}

// Not fmt::join, in which GCC 12 sees a false buffer overflow at -O3.
std::string Join(std::span<const std::string_view> words) {
  std::string list;
  for (const std::string_view word : words) list.append(list.empty() ? "" : ", ").append(word);
  return list;
}

std::string Suggest(std::string_view word, std::span<const std::string_view> choices) {
  const auto distance = [word](std::string_view choice) {
    return EditDistanceIgnoringCase(word, choice);
  };
  const std::string_view nearest = std::ranges::min(choices, {}, distance);
  // Two edits cover a swapped pair of letters; a third of a long key covers a dropped unit.
  const size_t allowed = std::max<size_t>(2, (nearest.size() + 1) / 3);
  if (distance(nearest) <= allowed) return fmt::format("did you mean {}?", Quote(nearest));
  return fmt::format("the choices are {}", Join(choices));
}

}  // namespace kvtier::config
