#pragma once

#include <fmt/core.h>

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace kvtier::config {

/// Where in a config something is. Either part may be unknown.
struct Place {
  std::string key{};  ///< Such as "storage.tiers[1].capacity_gb".
  int line = 0;       ///< Counted from 1.
};

/// What is wrong with a config. yaml-cpp reports by exception and can be stopped only by one, so
/// this folder does the same; the public functions turn it into an Error.
class Problem : public std::runtime_error {
 public:
  template <typename... Args>
  Problem(Place place, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)),
        place_(std::move(place)) {}

  [[nodiscard]] const Place& place() const { return place_; }

  /// The message, led by `file` and the line, or by the key's path where `file` is empty.
  [[nodiscard]] std::string Describe(std::string_view file) const;

 private:
  Place place_;
};

/// `text` in quotes, with anything unprintable escaped, and cut short if it is very long.
std::string Quote(std::string_view text);

/// "a, b, c".
std::string Join(std::span<const std::string_view> words);

/// `did you mean "x"?` if `word` is a slip away from one of `choices`, and otherwise their list.
std::string Suggest(std::string_view word, std::span<const std::string_view> choices);

}  // namespace kvtier::config
