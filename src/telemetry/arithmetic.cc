#include "telemetry/arithmetic.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "pool/stats_fields.h"

namespace kvtier::telemetry {
namespace {

enum class Sign : uint8_t { kPlus, kMinus };

template <typename T>
void Combine(T& own, const T& other, Metric metric, Sign sign);

template <typename Struct>
void CombineFields(Struct& own, const Struct& other, Sign sign, std::optional<Metric> all = {}) {
  std::vector<const void*> theirs;
  ForEachField(other, [&](const char*, const auto& field, Metric) { theirs.push_back(&field); });
  auto next = theirs.begin();
  ForEachField(own, [&]<typename T>(const char*, T& field, Metric metric) {
    Combine(field, *static_cast<const T*>(*next++), all.value_or(metric), sign);
  });
}

template <typename Item>
auto KeyOf(const Item& item) {
  if constexpr (std::is_same_v<Item, Estimate>) {
    return item.capacity_percent;
  } else {
    return item.name;
  }
}

template <typename T>
void Combine(T& own, const T& other, Metric metric, Sign sign) {
  if constexpr (std::is_same_v<T, uint64_t>) {
    if (metric.kind == Metric::Kind::kCounter && sign == Sign::kMinus) {
      own -= std::min(own, other);
    } else if (sign == Sign::kPlus &&
               (metric.kind == Metric::Kind::kCounter || metric.kind == Metric::Kind::kGauge)) {
      own += other;
    }
  } else if constexpr (std::is_same_v<T, Latency> || std::is_same_v<T, Rejections>) {
    CombineFields(own, other, sign, Metric::Count(""));
  } else if constexpr (std::is_same_v<T, decltype(Latency::buckets)>) {
    for (size_t i = 0; i < own.size(); ++i) Combine(own[i], other[i], metric, sign);
  } else if constexpr (requires { own.has_value(); }) {
    if (own && other) CombineFields(*own, *other, sign);
  } else if constexpr (requires { own.front().name; } || std::is_same_v<T, std::vector<Estimate>>) {
    if (metric.kind != Metric::Kind::kGroup) return;
    for (const auto& item : other) {
      const auto match = std::ranges::find(own, KeyOf(item), KeyOf<typename T::value_type>);
      if (match != own.end()) {
        CombineFields(*match, item, sign);
      } else if (sign == Sign::kPlus) {
        own.push_back(item);
      }
    }
  }
}

}  // namespace

Stats Since(Stats now, const Stats& earlier) {
  if (now.epoch == earlier.epoch) CombineFields(now, earlier, Sign::kMinus);
  return now;
}

void AddUp(Stats& sum, const Stats& part) {
  const uint64_t uptime_seconds = std::max(sum.uptime_seconds, part.uptime_seconds);
  CombineFields(sum, part, Sign::kPlus);
  sum.uptime_seconds = uptime_seconds;
  for (const TierStats& tier : part.tiers) {
    if (tier.state == "ready") continue;
    TierStats& total = *std::ranges::find(sum.tiers, tier.name, &TierStats::name);
    total.state = tier.state;
    total.reason = tier.reason;
  }
}

std::optional<double> Ratio(uint64_t part, uint64_t whole) {
  if (whole == 0) return std::nullopt;
  return static_cast<double>(part) / static_cast<double>(whole);
}

std::optional<double> Quantile(const Latency& latency, double fraction) {
  double rank =
      fraction * static_cast<double>(std::reduce(latency.buckets.begin(), latency.buckets.end()));
  for (size_t i = 0; i < Latency::kBuckets; ++i) {
    const auto count = static_cast<double>(latency.buckets[i]);
    if (count > 0 && rank <= count) {
      const double low = i == 0 ? 0 : static_cast<double>(Latency::BoundNs(i - 1));
      return (low + (static_cast<double>(Latency::BoundNs(i)) - low) * rank / count) / 1e9;
    }
    rank -= count;
  }
  return std::nullopt;
}

}  // namespace kvtier::telemetry
