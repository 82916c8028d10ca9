#pragma once

#include <optional>

#include "kvtier/stats.h"

namespace kvtier::telemetry {

/// `now`, with its counters starting from `earlier` if that was of the same owner.
Stats Since(Stats now, const Stats& earlier);

/// Adds one pool's figures to those of others. Tiers and tenants are matched by name, and a tier
/// takes the state of a part that is not ready.
void AddUp(Stats& sum, const Stats& part);

/// Nothing if `whole` is 0.
std::optional<double> Ratio(uint64_t part, uint64_t whole);

/// In seconds, interpolated within its bucket. Nothing if there were no calls.
std::optional<double> Quantile(const Latency& latency, double fraction);

}  // namespace kvtier::telemetry
