#include "base/error.h"
#include "cli/bench/cells.h"
#include "cli/bench/rig.h"
#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

Result<Row> Restart(Rig& rig, const Cell& cell, bool cold) {
  const auto opened = Subject::OpenFilled(rig, cell);
  KVTIER_TRY(opened);
  Subject& subject = **opened;
  const Workload workload(rig.memory(), cell.shape, /*generation=*/0);
  Pass lookups(rig.driver(), workload, Op::kLookup);

  Row row{.cell = cell, .unit = "ms"};
  std::vector<double> open_ms;
  for (uint32_t round = 0; round < cell.rounds; ++round) {
    KVTIER_TRY(subject.Close(cold));
    const auto start = Clock::now();
    KVTIER_TRY(subject.Reopen());
    open_ms.push_back(1e3 * SecondsSince(start));
    KVTIER_TRY(lookups.RunUntilOk(RecoveryTimeout(cell.shape)));
    row.rounds.push_back(1e3 * SecondsSince(start));
  }
  KVTIER_TRY(subject.Run(Op::kGet));
  row.notes = {{"open_ms", Median(open_ms)}};
  return row;
}

struct Footprint {
  double resident_bytes;  ///< By how much the process grew.
  TierStats tier;
};

Result<Footprint> MeasureFootprint(Rig& rig, const Cell& cell) {
  const auto before = static_cast<double>(ResidentBytes());
  const auto subject = Subject::Open(rig, cell);
  KVTIER_TRY(subject);
  KVTIER_TRY((*subject)->FillUntilEvicting());
  const auto after = static_cast<double>(ResidentBytes());
  return (*subject)->Nearest().map(
      [&](TierStats&& tier) { return Footprint{after - before, std::move(tier)}; });
}

}  // namespace

Result<Row> Lookup(Rig& rig, const Cell& cell) {
  const auto subject = Subject::OpenFilled(rig, cell);
  KVTIER_TRY(subject);
  const Workload workload(rig.memory(), cell.shape, /*generation=*/0);
  Pass lookups(rig.driver(), workload, Op::kLookup);

  Row row{.cell = cell, .unit = "Mkeys/s"};
  for (uint32_t round = 0; round < cell.rounds; ++round) {
    const Result<Sample> sample = lookups.Run();
    KVTIER_TRY(sample);
    row.rounds.push_back(static_cast<double>(cell.shape.blocks) / sample->seconds / 1e6);
    row.AddCalls(sample->call_seconds);
  }
  return row;
}

Result<Row> RestartWarm(Rig& rig, const Cell& cell) { return Restart(rig, cell, /*cold=*/false); }

Result<Row> RestartCold(Rig& rig, const Cell& cell) { return Restart(rig, cell, /*cold=*/true); }

Result<Row> MemoryFootprint(Rig& rig, const Cell& cell) {
  return MeasureFootprint(rig, cell).map([&](const Footprint& footprint) {
    const TierStats& tier = footprint.tier;
    const auto overhead = [&](double bytes) {
      return 100 * (bytes / static_cast<double>(tier.used_bytes) - 1);
    };
    const auto reported = static_cast<double>(tier.footprint_bytes + tier.index_bytes);
    return Row{.cell = cell,
               .unit = "% overhead",
               .rounds = {overhead(footprint.resident_bytes)},
               .access = tier.access,
               .notes = {{"by_stats", overhead(reported)}}};
  });
}

Result<Row> DiskFootprint(Rig& rig, const Cell& cell) {
  return MeasureFootprint(rig, cell).map([&](const Footprint& footprint) {
    const auto blocks = static_cast<double>(footprint.tier.blocks);
    return Row{.cell = cell,
               .unit = "B/block",
               .rounds = {footprint.resident_bytes / blocks},
               .access = footprint.tier.access,
               .notes = {{"by_stats", static_cast<double>(footprint.tier.index_bytes) / blocks}}};
  });
}

}  // namespace kvtier::bench
