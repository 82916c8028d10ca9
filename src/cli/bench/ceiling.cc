#include "cli/bench/ceiling.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace kvtier::bench {
namespace {

constexpr size_t kFinalists = 3;

struct Entry {
  const Probe* probe;
  double rate;
};

}  // namespace

Result<Ceiling> Sweep(const std::vector<Probe>& probes) {
  std::vector<Entry> entries;
  for (const Probe& probe : probes) {
    const Result<double> rate = probe.run();
    KVTIER_TRY(rate);
    entries.push_back({&probe, *rate});
  }
  std::ranges::sort(entries, std::greater(), &Entry::rate);

  // One lucky run must not pick a slow probe, which would flatter the store in every round.
  const auto finalists = std::span(entries).first(std::min(kFinalists, entries.size()));
  for (Entry& entry : finalists) {
    const Result<double> rate = entry.probe->run();
    KVTIER_TRY(rate);
    entry.rate = (entry.rate + *rate) / 2;
  }
  std::ranges::sort(entries, std::greater(), &Entry::rate);

  Ceiling ceiling{.best = *entries.front().probe};
  for (const Entry& entry : entries) ceiling.sweep.push_back({entry.probe->name, entry.rate / 1e9});
  return ceiling;
}

}  // namespace kvtier::bench
