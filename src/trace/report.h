#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "trace/score.h"
#include "trace/workload.h"

// What the reports of `replay` and `plan` share.

namespace kvtier::trace {

/// 0 if `whole` is.
double Ratio(uint64_t part, uint64_t whole);
/// In 10^12 bytes. None if the trace takes no time.
std::optional<double> TerabytesADay(const Workload& workload, uint64_t bytes);
/// None for a recording without a model.
std::optional<uint64_t> TokensSaved(const Workload& workload, const Score& score);

std::string BytesText(uint64_t bytes);
std::string CountText(uint64_t count);
std::string PercentText(double ratio);
/// About three digits, or "-".
std::string NumberText(std::optional<double> number);
std::string DurationText(double seconds);
/// The first row has the headings. Columns are aligned to the right.
std::string TableText(const std::vector<std::vector<std::string>>& rows);

/// What the trace is, and what it lacks.
std::string TraceText(const Workload& workload);
nlohmann::json TraceJson(const Workload& workload);
void PrintJson(const nlohmann::json& report);

template <typename T>
nlohmann::json OrNull(const std::optional<T>& value) {
  return value ? nlohmann::json(*value) : nlohmann::json();
}

}  // namespace kvtier::trace
