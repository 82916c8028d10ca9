#include "base/error.h"
#include "cli/bench/cells.h"
#include "cli/bench/copy_ceiling.h"
#include "cli/bench/race.h"

namespace kvtier::bench {
namespace {

/// The store's callers share its copy workers.
uint32_t StoreThreads(const Rig& rig, const Cell& cell) {
  return cell.shape.threads + rig.plan().settings.copy_threads - 1;
}

Result<Rivals> MemoryRivals(Rig& rig, const Cell& cell, Op op) {
  const Workload workload(rig.memory(), cell.shape, /*generation=*/0);
  return MakeCopyCeiling(workload, op, StoreThreads(rig, cell)).map([](Ceiling&& ceiling) {
    return Rivals{std::move(ceiling)};
  });
}

Result<Rivals> DiskRivals(Rig& rig, const Cell& cell, Op op, bool page_cache) {
  const bool cached_reads = op == Op::kGet && page_cache;
  const Result<Ceiling> ceiling = rig.Ceilings().and_then([&](DiskCeilings* ceilings) {
    return cached_reads ? ceilings->Cached(StoreThreads(rig, cell)) : ceilings->Direct(op);
  });
  KVTIER_TRY(ceiling);
  if (cell.kind->has_memory()) return Rivals{*ceiling};

  const Result<FilePeer*> peer = rig.Peer(cell.shape);
  KVTIER_TRY(peer);
  const RateFn run_peer = [files = *peer, op, page_cache] { return files->Run(op, page_cache); };
  if (cached_reads) KVTIER_TRY(run_peer());  // Loads the page cache.
  return Rivals{*ceiling, run_peer};
}

/// Races puts of new keys into a full store, and then reads the last ones back.
Result<Row> RaceEvictingPuts(Rig& rig, const Cell& cell, std::optional<bool> page_cache = {}) {
  const auto opened = Subject::Open(rig, cell, {page_cache});
  KVTIER_TRY(opened);
  Subject& subject = **opened;
  const TierConfig& last_tier = subject.config().tiers.back();
  const Result<uint64_t> filled = subject.FillUntilEvicting();
  KVTIER_TRY(filled);
  uint64_t generation = *filled;
  const RoundFn put = [&] { return subject.Run(Op::kPut, ++generation); };

  const Result<Rivals> rivals = cell.kind->has_disk()
                                    ? DiskRivals(rig, cell, Op::kPut, last_tier.page_cache)
                                    : MemoryRivals(rig, cell, Op::kPut);
  Result<Row> row = Race(cell, subject, rivals, put);
  KVTIER_TRY(row);
  KVTIER_TRY(subject.GetLatest());
  return row;
}

}  // namespace

Result<Row> MemoryPutFree(Rig& rig, const Cell& cell) {
  const auto opened = Subject::OpenFilled(rig, cell);
  KVTIER_TRY(opened);
  Subject& subject = **opened;
  uint64_t generation = 0;
  Result<Row> row = Race(cell, subject, MemoryRivals(rig, cell, Op::kPut), [&] {
    return rig.driver().Clear().and_then([&] { return subject.Run(Op::kPut, ++generation); });
  });
  KVTIER_TRY(row);
  KVTIER_TRY(subject.GetLatest());
  return row;
}

Result<Row> MemoryPutEvict(Rig& rig, const Cell& cell) { return RaceEvictingPuts(rig, cell); }

Result<Row> MemoryGet(Rig& rig, const Cell& cell) {
  const auto opened = Subject::OpenFilled(rig, cell);
  KVTIER_TRY(opened);
  Subject& subject = **opened;
  return Race(cell, subject, MemoryRivals(rig, cell, Op::kGet),
              [&] { return subject.Run(Op::kGet); });
}

Result<Row> DiskPutBuffered(Rig& rig, const Cell& cell) {
  return RaceEvictingPuts(rig, cell, /*page_cache=*/true);
}

Result<Row> DiskPutDirect(Rig& rig, const Cell& cell) {
  return RaceEvictingPuts(rig, cell, /*page_cache=*/false);
}

Result<Row> DiskGetCold(Rig& rig, const Cell& cell) {
  const auto opened = Subject::OpenFilled(rig, cell);
  KVTIER_TRY(opened);
  Subject& subject = **opened;
  return Race(cell, subject, DiskRivals(rig, cell, Op::kGet, /*page_cache=*/false), [&] {
    return subject.Restart(/*cold=*/true).and_then([&] { return subject.Run(Op::kGet); });
  });
}

Result<Row> DiskGetCached(Rig& rig, const Cell& cell) {
  const auto opened = Subject::OpenFilled(rig, cell, {.page_cache = true});
  KVTIER_TRY(opened);
  Subject& subject = **opened;
  const RoundFn get = [&] { return subject.Run(Op::kGet); };
  // A block that is not in the page cache yet gets there on its second read.
  KVTIER_TRY(get());
  KVTIER_TRY(get());
  return Race(cell, subject, DiskRivals(rig, cell, Op::kGet, /*page_cache=*/true), get);
}

Result<Row> StackPut(Rig& rig, const Cell& cell) { return RaceEvictingPuts(rig, cell); }

Result<Row> StackGet(Rig& rig, const Cell& cell) {
  const auto opened = Subject::OpenFilled(rig, cell);
  KVTIER_TRY(opened);
  Subject& subject = **opened;
  // Reopening would leave the memory tier's pages untouched. Instead every round reads the blocks
  // in one order, so that each has been evicted from memory by the time its turn comes again.
  KVTIER_TRY(subject.Run(Op::kGet));
  const Result<TierStats> before = subject.Nearest();
  KVTIER_TRY(before);
  Result<Row> row = Race(cell, subject, DiskRivals(rig, cell, Op::kGet, /*page_cache=*/false), [&] {
    return subject.DropCache().and_then([&] { return subject.Run(Op::kGet); });
  });
  KVTIER_TRY(row);
  const Result<TierStats> after = subject.Nearest();
  KVTIER_TRY(after);
  const auto reads = static_cast<double>(cell.shape.blocks * cell.rounds);
  const double from_memory = static_cast<double>(after->hits - before->hits) / reads;
  // The rate is of the disk's bytes alone, so that hits in memory do not flatter it.
  for (double& rate : row->rounds) rate *= 1 - from_memory;
  row->notes = {{"memory_hit_percent", 100 * from_memory}};
  return row;
}

}  // namespace kvtier::bench
