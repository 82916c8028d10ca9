#include "trace/plan.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <future>
#include <set>

#include "base/error.h"
#include "base/thread.h"
#include "trace/optimal.h"
#include "trace/player.h"
#include "trace/tiers.h"

namespace kvtier::trace {
namespace {

/// Unless told otherwise, a node has no more memory than this, and larger sizes are disk.
constexpr uint64_t kUsualDramBytes = 256 * kGiB;
constexpr uint64_t kLadderSpan = 128;
constexpr size_t kMaxPlanRows = 256;
constexpr uint64_t kBookBytesPerBlock = 1024;

/// Powers of two, up to the first that holds a node's share of the whole trace.
std::vector<uint64_t> Ladder(const Workload& workload, uint32_t nodes) {
  const uint64_t top = std::bit_ceil(CeilDiv(workload.working_set_bytes, nodes));
  const uint64_t block = std::bit_ceil(CeilDiv(std::ranges::max(workload.sizes), nodes));
  std::vector<uint64_t> sizes;
  for (uint64_t size = std::max(top / kLadderSpan, block); size <= top; size *= 2)
    sizes.push_back(size);
  return sizes;
}

std::vector<PlanRow> ChooseRows(const Workload& workload, const PlanOptions& options) {
  const std::vector<uint64_t> ladder = Ladder(workload, options.nodes);
  std::set<uint64_t> drams(options.dram_bytes.begin(), options.dram_bytes.end());
  std::set<uint64_t> disks(options.disk_bytes.begin(), options.disk_bytes.end());
  if (drams.empty()) {
    const uint64_t most = disks.empty()
                              ? kUsualDramBytes
                              : std::min(kUsualDramBytes, std::bit_floor(*disks.begin() / 2));
    for (const uint64_t size : ladder) drams.insert(std::max<uint64_t>(std::min(size, most), 1));
    // Even a trace that dwarfs any memory shows what less of it would give.
    const uint64_t block = CeilDiv(std::ranges::max(workload.sizes), options.nodes);
    for (const uint64_t size : {most / 4, most / 2}) {
      if (size >= block && size < ladder.front()) drams.insert(size);
    }
  }
  const uint64_t most_dram = *drams.rbegin();
  for (const uint64_t size : ladder) {
    if (options.disk_bytes.empty() && size > most_dram) disks.insert(size);
  }
  const bool crossed = !options.dram_bytes.empty() && !options.disk_bytes.empty();
  std::vector<PlanRow> rows;
  for (const uint64_t dram : drams) {
    rows.push_back({dram});
    if (!crossed && dram != most_dram) continue;
    for (const uint64_t disk : disks) rows.push_back({dram, disk});
  }
  return rows;
}

/// As many as have a core, and room for a pool's books.
size_t ThreadsFor(const Workload& workload) {
  const uint64_t pools = PhysicalMemoryBytes() / 2 / (workload.sizes.size() * kBookBytesPerBlock);
  return std::clamp<uint64_t>(pools, 1, UsableCores());
}

Result<> RunAll(const std::vector<std::function<Result<>()>>& jobs, size_t threads) {
  std::atomic<size_t> next = 0;
  const auto work = [&]() -> Result<> {
    for (size_t job = next++; job < jobs.size(); job = next++) KVTIER_TRY(jobs[job]());
    return {};
  };
  std::vector<std::future<Result<>>> workers(std::min(threads, jobs.size()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) KVTIER_TRY(worker.get());
  return {};
}

}  // namespace

Result<Plan> MakePlan(Workload& workload, const PlanOptions& options) {
  if (workload.asked_blocks == 0 || workload.working_set_bytes == 0) {
    return Fail(ErrorCode::kInvalidArgument, "{} {}, so it has no hit ratio to plan for",
                workload.name,
                workload.asked_blocks == 0 ? "asks for no block" : "stores no block");
  }
  Plan plan{.workload = workload, .options = options, .rows = ChooseRows(workload, options)};
  if (plan.rows.size() > kMaxPlanRows) {
    return Fail(ErrorCode::kInvalidArgument, "--dram and --disk make {} rows, and {} is the most",
                plan.rows.size(), kMaxPlanRows);
  }
  if (options.engine_cache_bytes > 0) {
    const Result<uint64_t> cut =
        PassThroughEngines(workload, options.nodes, options.engine_cache_bytes, options.routing);
    KVTIER_TRY(cut);
    plan.engine_hits = *cut;
  }

  const Optimal optimal(workload);
  const auto play = [&](const PlanRow& row, Eviction policy) {
    Config config = PlainTiers(row.dram_bytes * options.nodes, row.disk_bytes * options.nodes);
    config.eviction_policy = policy;
    SetWriteBudget(config, options.write_budget_tb_per_day * options.nodes);
    return Play(workload, config);
  };
  std::vector<std::function<Result<>()>> jobs;
  for (PlanRow& row : plan.rows) {
    jobs.emplace_back([&] {
      return play(row, Config().eviction_policy).map([&](const Score& score) { row.ours = score; });
    });
    jobs.emplace_back([&] {
      row.optimal_hits = optimal.Hits((row.dram_bytes + row.disk_bytes) * options.nodes);
      return play(row, Eviction::kLru).map([&](const Score& score) { row.lru_hits = score.hits; });
    });
  }
  plan.possible_hits = optimal.Hits(UINT64_MAX);
  KVTIER_TRY(RunAll(jobs, ThreadsFor(workload)));
  return plan;
}

}  // namespace kvtier::trace
