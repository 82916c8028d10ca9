#include "cli/bench/race.h"

#include "base/error.h"

namespace kvtier::bench {

Result<Row> Race(const Cell& cell, Subject& subject, const Result<Rivals>& rivals,
                 const RoundFn& run_store) {
  constexpr double kGigabyte = 1e9;
  KVTIER_TRY(rivals);
  Row row{.cell = cell, .unit = "GB/s"};
  row.ceiling_sweep = rivals->ceiling.sweep;
  const RateFn store = [&] {
    return run_store().map([&](const Sample& sample) {
      row.AddCalls(sample.call_seconds);
      return static_cast<double>(cell.shape.bytes()) / sample.seconds;
    });
  };
  const auto record = [](const RateFn& run, std::vector<double>& rounds) {
    return run().map([&](double rate) { rounds.push_back(rate / kGigabyte); });
  };
  for (uint32_t round = 0; round < cell.rounds; ++round) {
    // They take turns to go first, in case a run leaves the hardware slower or faster.
    const bool ceiling_first = round % 2 == 0;
    if (ceiling_first) KVTIER_TRY(record(rivals->ceiling.best.run, row.ceiling_rounds));
    KVTIER_TRY(record(store, row.rounds));
    if (!ceiling_first) KVTIER_TRY(record(rivals->ceiling.best.run, row.ceiling_rounds));
    if (rivals->peer) KVTIER_TRY(record(rivals->peer, row.peer_rounds));
  }
  KVTIER_TRY(subject.Access().map([&](std::string&& access) { row.access = std::move(access); }));
  return row;
}

}  // namespace kvtier::bench
