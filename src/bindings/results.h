#pragma once

#include <cstdint>
#include <span>

#include "bindings/interpreter.h"
#include "kvtier/stats.h"
#include "kvtier/status.h"

namespace kvtier::python {

/// Adds Status and Completion to the module.
void BindResults(nb::module_& module);

nb::list StatusList(std::span<const Status> statuses);
nb::list IntegerList(std::span<const uint64_t> values);
/// In the shape of kvtier.Stats.
nb::dict StatsDict(const Stats& stats);

}  // namespace kvtier::python
