#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "config/environment.h"
#include "config/value.h"

namespace kvtier::config {

inline constexpr std::string_view kTokenExpected = "the path of a file that holds the token";

/// The absolute `path` as the reader gives it: with no ".", ".." or trailing slash.
std::filesystem::path Normalize(const std::filesystem::path& path);

/// The text that is being read: what its paths mean, and on which line each of its keys is.
class Source {
 public:
  Source(std::filesystem::path folder, const Environment& environment)
      : folder_(std::move(folder)), environment_(environment) {}

  [[nodiscard]] const Environment& environment() const { return environment_; }

  /// An absolute path. `expected` completes "must be ...".
  [[nodiscard]] std::filesystem::path ReadPath(const Value& value,
                                               std::string_view expected) const {
    return ReadPath(value, expected, folder_);
  }
  /// The same, where a relative path starts at `start`.
  [[nodiscard]] std::filesystem::path ReadPath(const Value& value, std::string_view expected,
                                               const std::filesystem::path& start) const;
  /// Empty if `key` is absent.
  [[nodiscard]] std::filesystem::path ReadPathIfAny(const Section& section, std::string_view key,
                                                    std::string_view expected) const {
    const std::optional<Value> value = section.Find(key);
    return value ? ReadPath(*value, expected) : std::filesystem::path();
  }
  /// A path, or a bare name, which stays as it is.
  [[nodiscard]] std::filesystem::path ReadProgram(const Value& value) const;

  /// Notes that `value` is what rules.h would report as `key`.
  void Remember(const std::string& key, const Value& value) { places_[key] = value.place(); }
  void Remember(const Section& section);
  /// Where the text gives `key` or, failing that, the nearest thing that encloses it.
  [[nodiscard]] Place Locate(const std::string& key) const;

 private:
  std::filesystem::path folder_;
  const Environment& environment_;
  std::map<std::string, Place> places_;
};

}  // namespace kvtier::config
