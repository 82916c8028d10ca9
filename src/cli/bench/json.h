#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/bench/report.h"

// Everything that reads or writes JSON, so that the library's large header is compiled once.

namespace kvtier::bench {

/// The report of --json. docs/bench.md lists the fields.
std::string FormatJson(const Plan& plan, const std::vector<Row>& rows);

/// A config with no fallback, in the shape of a config file. Fails unless ParseConfig() gives the
/// same config back, so a setting that is missing here cannot be dropped unnoticed.
Result<std::string> ConfigToJson(const Config& config);

/// The bytes a second in fio's report, for the direction "read" or "write".
Result<double> ParseFioRate(std::string_view report, const char* direction);

}  // namespace kvtier::bench
