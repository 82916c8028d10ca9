#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/printable.h"
#include "base/units.h"

// All that these commands print passes through here, and so is escaped.

namespace kvtier::admin {

using Json = nlohmann::ordered_json;

template <typename... Args>
void PrintLine(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{}\n", Printable(fmt::format(format, std::forward<Args>(args)...)));
}

/// In ASCII. Bytes that are not UTF-8 become U+FFFD.
void PrintJson(const Json& value);

using Table = std::vector<std::vector<std::string>>;
void PrintTable(Table table);

/// A bar on standard error, if that is a terminal, which is wiped when this is destroyed.
class Progress {
 public:
  Progress(std::string_view title, uint64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Advance(uint64_t bytes);

 private:
  const std::string title_;
  const uint64_t total_bytes_;
  const bool shown_;
  const TimePoint start_ = Now();
  TimePoint next_;
  uint64_t done_bytes_ = 0;
};

}  // namespace kvtier::admin
