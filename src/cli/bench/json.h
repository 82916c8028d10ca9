#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/bench/report.h"

// Everything that reads or writes JSON, so that the library's large header is compiled once.

namespace kvtier::bench {

/// The report of --json. docs/bench.md lists the fields.
std::string FormatJson(const Plan& plan, const std::vector<Row>& rows);

/// The bytes a second in fio's report, for the direction "read" or "write".
Result<double> ParseFioRate(std::string_view report, const char* direction);

}  // namespace kvtier::bench
