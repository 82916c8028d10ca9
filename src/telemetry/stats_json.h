#pragma once

#include <string>
#include <string_view>

#include "kvtier/stats.h"

namespace kvtier {

/// In the shape of Python's `store.stats()`, with its texts made Printable().
std::string StatsToJson(const Stats& stats);

/// Takes any text, since it may come from another release. A field that is missing or of the wrong
/// type keeps its default, and an unknown one is ignored.
Stats StatsFromJson(std::string_view text);

}  // namespace kvtier
