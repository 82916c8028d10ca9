#include "telemetry/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/printable.h"

namespace kvtier::telemetry {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using Kind = Metric::Kind;

template <typename T>
std::string LabelValue(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return Printable(value);
  } else if constexpr (std::is_same_v<T, TierType>) {
    return std::string(TierTypeName(value));
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else {
    return "";
  }
}

class Families {
 public:
  /// Adds the metrics of a struct that has a ForEachField().
  template <typename Struct>
  void AddAll(const std::string& prefix, const Struct& figures, Labels labels) {
    Labels info;
    ForEachField(figures, [&](const char* name, const auto& value, Metric metric) {
      if (metric.kind == Kind::kLabel) labels.push_back({metric.text, LabelValue(value)});
      if (metric.kind == Kind::kInfo) info.push_back({name, LabelValue(value)});
    });
    if (!info.empty()) {
      info.insert(info.begin(), labels.begin(), labels.end());
      Add(prefix + "_info", uint64_t{1}, Metric::Gauge("Always 1. Its labels hold the texts."),
          info);
    }
    ForEachField(figures, [&](const char* name, const auto& value, Metric metric) {
      if (metric.kind == Kind::kNone || metric.kind == Kind::kLabel || metric.kind == Kind::kInfo)
        return;
      Add(prefix + "_" + (metric.kind == Kind::kGroup ? metric.text : name), value, metric, labels);
    });
  }

  void Add(const std::string& name, uint64_t value, Metric metric, const Labels& labels) {
    using prometheus::MetricType;
    if (metric.kind == Kind::kCounter) {
      Sample(name + "_total", MetricType::Counter, metric, labels).counter.value =
          static_cast<double>(value);
    } else {
      Sample(name, MetricType::Gauge, metric, labels).gauge.value = static_cast<double>(value);
    }
  }

  std::string Format() && {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(families_.size());
    for (auto& [name, family] : families_) all.push_back(std::move(family));
    return prometheus::TextSerializer().Serialize(all);
  }

 private:
  void Add(const std::string& name, const Latency& latency, Metric metric, const Labels& labels) {
    auto& histogram =
        Sample(name + "_seconds", prometheus::MetricType::Histogram, metric, labels).histogram;
    histogram.sample_sum = static_cast<double>(latency.total_ns) / 1e9;
    for (size_t i = 0; i < Latency::kBuckets; ++i) {
      histogram.sample_count += latency.buckets[i];
      histogram.bucket.push_back(
          {histogram.sample_count, static_cast<double>(Latency::BoundNs(i)) / 1e9});
    }
    histogram.bucket.back().upper_bound = INFINITY;
  }

  void Add(const std::string& name, const Rejections& counts, Metric metric, Labels labels) {
    labels.push_back({"reason"});
    ForEachField(counts, [&](const char* reason, uint64_t count, Metric) {
      labels.back().value = reason;
      Add(name, count, metric, labels);
    });
  }

  /// For lists and optional parts. Texts come here too, but only at compile time.
  template <typename T>
    requires(!std::is_integral_v<T>)
  void Add(const std::string& name, const T& value, Metric, const Labels& labels) {
    if constexpr (requires { value.has_value(); }) {
      if (value) AddAll(name, *value, labels);
    } else if constexpr (
        requires { value.front().lookup_keys; } || requires { value.front().used_bytes; }) {
      for (const auto& item : value) AddAll(name, item, labels);
    }
  }

  prometheus::ClientMetric& Sample(const std::string& name, prometheus::MetricType type,
                                   Metric metric, const Labels& labels) {
    prometheus::MetricFamily& family = families_[name];
    if (family.name.empty()) family = {name, metric.text, type};
    family.metric.push_back({labels});
    return family.metric.back();
  }

  std::map<std::string, prometheus::MetricFamily> families_;
};

Labels LabelsOf(const NodeView& node) {
  Labels labels = {{"node", Printable(node.id)}};
  for (const auto& [key, value] : node.tags) {
    std::string name = "tag_" + key;
    const auto illegal = [](char c) {
      return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9');
    };
    std::ranges::replace_if(name, illegal, '_');
    // A label that came twice would fail the whole scrape.
    while (std::ranges::count(labels, name, &Labels::value_type::name) > 0) name += '_';
    labels.push_back({name, Printable(value)});
  }
  return labels;
}

}  // namespace

std::string FormatMetrics(const Snapshot& snapshot) {
  Families families;
  if (snapshot.pool) families.AddAll("kvtier", *snapshot.pool, {});
  if (const auto& master = snapshot.master) {
    families.Add("kvtier_master_ready", uint64_t{master->problem.empty() ? 1U : 0U},
                 Metric::Gauge("1 if the master can list its nodes."), {});
    for (const Figure& figure : master->figures)
      families.Add(std::string("kvtier_master_") + figure.name, figure.value, figure.metric, {});
    for (const NodeView& node : master->nodes) {
      const Labels labels = LabelsOf(node);
      families.AddAll("kvtier_node", node, labels);
      if (node.stats) families.AddAll("kvtier", *node.stats, labels);
    }
  }
  return std::move(families).Format();
}

}  // namespace kvtier::telemetry
