#include "cli/bench/plan.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/error.h"
#include "cli/bench/budget.h"
#include "cli/bench/cells.h"
#include "cli/bench/fio.h"

namespace kvtier::bench {
namespace {

constexpr std::array<CellKind, 26> kKinds{{
    {"memory", "put", "free", MemoryPutFree},
    {"memory", "put", "evict", MemoryPutEvict},
    {"memory", "get", "warm", MemoryGet},
    {"disk", "put", "buffered", DiskPutBuffered},
    {"disk", "put", "direct", DiskPutDirect},
    {"disk", "get", "cold", DiskGetCold},
    {"disk", "get", "cached", DiskGetCached},
    {"stack", "put", "write-behind", StackPut},
    {"stack", "get", "promote", StackGet},
    {"memory", "lookup", "hit", Lookup},
    {"disk", "lookup", "hit", Lookup},
    {"stack", "lookup", "hit", Lookup},
    {"disk", "restart", "warm", RestartWarm},
    {"disk", "restart", "cold", RestartCold},
    {"memory", "footprint", "full", MemoryFootprint},
    {"disk", "footprint", "full", DiskFootprint},
    {"memory", "put", "attached", AttachedPut, true},
    {"memory", "get", "attached", AttachedGet, true},
    {"disk", "put", "attached", AttachedPut, true},
    {"disk", "get", "attached", AttachedGet, true},
    {"stack", "put", "attached", AttachedPut, true},
    {"stack", "get", "attached", AttachedGet, true},
    {"memory", "get", "8-clients", ManyClients, true},
    {"stack", "get", "beside-disk", BesideDiskReads, true},
    {"memory", "lookup", "attached", AttachedLookup, true},
    {"disk", "restart", "takeover", Takeover, true},
}};

constexpr uint64_t kMinWorkingSetBytes = 4 * kPageBytes;
constexpr uint32_t kMaxDefaultCopyThreads = 8;
constexpr uint64_t kChainBlocks = 512;
/// For the cells that measure the index. On disk a smaller block would still take a page.
constexpr uint64_t kSmallMemoryBlockBytes = 512;
constexpr uint64_t kSmallDiskBlockBytes = kPageBytes;
constexpr uint64_t kSetupBatch = 128;

bool Selects(const std::vector<std::string>& filter, std::string_view name) {
  return filter.empty() || std::ranges::count(filter, name) > 0;
}

uint64_t DefaultWorkingSet(const Options& options) {
  return RoundUp(4 * std::max(CpuCacheBytes(), std::ranges::max(options.block_sizes)), kGiB);
}

const TierConfig* FirstEnabled(const Config& config, bool memory) {
  const auto found = std::ranges::find_if(config.tiers, [&](const TierConfig& tier) {
    return tier.enabled && (memory ? tier.type == TierType::kMemory : IsDisk(tier.type));
  });
  if (found != config.tiers.end()) return &*found;
  const bool falls_back = !memory && config.fallback_local && config.fallback_local->enabled &&
                          std::ranges::none_of(config.tiers, &TierConfig::enabled);
  return falls_back ? &*config.fallback_local : nullptr;
}

/// Takes the settings of --config, and narrows the run to the tiers that it has.
Result<> AdoptConfig(const std::string& file, Plan& plan) {
  const Result<Config> config = LoadConfig(file);
  KVTIER_TRY(config);
  const TierConfig* memory = FirstEnabled(*config, /*memory=*/true);
  const TierConfig* disk = FirstEnabled(*config, /*memory=*/false);
  if (memory != nullptr) plan.memory_tier = *memory;
  if (disk != nullptr) plan.disk_tier = *disk;
  // The cells take their directories from --path, and never touch the tier's own drives.
  plan.disk_tier.raw = false;
  plan.disk_tier.state_dir.clear();
  plan.disk_tier.spdk.reset();
  plan.settings = *config;
  plan.settings.tiers.clear();
  plan.settings.fallback_local.reset();
  plan.settings.host = {};
  plan.settings.recording = {};
  if (memory != nullptr && disk != nullptr) return {};

  const std::string only = memory != nullptr ? "memory" : "disk";
  for (const std::string& tier : plan.options.tiers) {
    if (tier == only) continue;
    return Fail(ErrorCode::kInvalidArgument, "--tiers names {}, but {} enables only a {} tier",
                tier, file, only);
  }
  plan.options.tiers = {only};
  return {};
}

Result<> CheckShape(const Shape& shape, uint64_t working_set_bytes) {
  if (shape.pieces > shape.block_bytes) {
    return Fail(ErrorCode::kInvalidArgument, "a block of {} bytes cannot be split into {} pieces",
                shape.block_bytes, shape.pieces);
  }
  if (shape.blocks == 0) {
    return Fail(ErrorCode::kInvalidArgument,
                "a working set of {} holds no block of {}; raise --working-set",
                SizeText(working_set_bytes), SizeText(shape.block_bytes));
  }
  if (shape.blocks < shape.threads) {
    return Fail(ErrorCode::kInvalidArgument,
                "{} threads need a block each, but there are only {} blocks of {}; lower --threads",
                shape.threads, shape.blocks, SizeText(shape.block_bytes));
  }
  return {};
}

/// The shapes of a kind, before batch sizes and threads are varied.
std::vector<Shape> BaseShapes(const Plan& plan, const CellKind& kind) {
  const Options& options = plan.options;
  if (!kind.is_transfer() && kind.measure != MemoryFootprint) {
    const uint64_t blocks = kind.op == "restart" ? options.restart_blocks : options.stored_blocks;
    const uint64_t size = kind.has_disk() ? kSmallDiskBlockBytes : kSmallMemoryBlockBytes;
    return {{.block_bytes = size, .blocks = blocks}};
  }
  std::vector<Shape> shapes;
  shapes.reserve(options.block_sizes.size());
  for (const uint64_t size : options.block_sizes) {
    shapes.push_back({.block_bytes = size,
                      .blocks = plan.working_set_bytes / size,
                      .pieces = options.pieces,
                      .misalign = options.misalign});
  }
  return shapes;
}

Result<> AddCells(const CellKind& kind, Plan& plan) {
  const Options& options = plan.options;
  const bool times_calls = kind.is_transfer() || kind.op == "lookup";
  // Rounds that touch no drive are so short that more of them are both affordable and needed.
  const uint32_t rounds = options.rounds.value_or(kind.has_disk() && kind.op != "lookup" ? 3 : 5);
  for (Shape shape : BaseShapes(plan, kind)) {
    for (const uint64_t batch : times_calls ? options.batch_sizes : std::vector{kSetupBatch}) {
      for (const uint32_t threads : times_calls ? options.threads : std::vector{1U}) {
        shape.threads = threads;
        KVTIER_TRY(CheckShape(shape, plan.working_set_bytes));
        shape.batch = std::min(batch, DivideUp(shape.blocks, threads));
        // A lookup always starts at the head of a chain.
        if (kind.is_transfer()) shape.calls_per_chain = DivideUp(kChainBlocks, shape.batch);
        plan.cells.push_back({&kind, shape, kind.op == "footprint" ? 1 : rounds});
      }
    }
  }
  return {};
}

}  // namespace

std::string Cell::Title() const {
  return fmt::format("{} {} {} {}", kind->tier, kind->op, kind->variant,
                     SizeText(shape.block_bytes));
}

bool Plan::has_disk() const { return std::ranges::any_of(cells, &CellKind::has_disk, &Cell::kind); }

Result<Plan> MakePlan(const Options& options) {
  Plan plan{.options = options,
            .working_set_bytes = options.working_set_bytes.value_or(DefaultWorkingSet(options)),
            .paths = {options.paths.begin(), options.paths.end()},
            .memory_tier = {.name = "dram", .type = TierType::kMemory},
            .disk_tier = {.name = "disk", .type = TierType::kNvme}};
  if (plan.working_set_bytes < kMinWorkingSetBytes) {
    return Fail(ErrorCode::kInvalidArgument, "--working-set must be at least {}",
                SizeText(kMinWorkingSetBytes));
  }
  if (options.config_file) KVTIER_TRY(AdoptConfig(*options.config_file, plan));
  // Resolved here, so that the store and its ceiling cannot disagree.
  uint32_t& copy_threads = plan.settings.copy_threads;
  copy_threads = options.copy_threads.value_or(copy_threads);
  if (copy_threads == 0) copy_threads = std::min(Cores(), kMaxDefaultCopyThreads);

  for (const CellKind& kind : kKinds) {
    if (kind.sharing == options.sharing && Selects(plan.options.tiers, kind.tier) &&
        Selects(options.ops, kind.op) && Selects(options.cases, kind.variant)) {
      KVTIER_TRY(AddCells(kind, plan));
    }
  }
  if (plan.cells.empty()) {
    std::string message = "--tiers, --ops and --cases select nothing together. There are:";
    for (const CellKind& kind : kKinds) {
      message += fmt::format("\n  {:7}{:10}{}{}", kind.tier, kind.op, kind.variant,
                             kind.sharing ? ", with --sharing" : "");
    }
    return Fail(ErrorCode::kInvalidArgument, "{}", message);
  }
  // Disk cells of one block size run back to back, so that they share the peer's many files.
  std::ranges::stable_sort(plan.cells, {}, [](const Cell& cell) {
    return std::tuple(!cell.kind->is_transfer(), cell.kind->has_disk(), cell.shape.block_bytes);
  });

  if (!plan.has_disk() && !options.sharing) {  // A socket needs a folder too.
    plan.paths.clear();
  } else if (plan.paths.empty()) {
    plan.paths = {std::filesystem::temp_directory_path()};
  }
  for (auto& path : plan.paths) path = std::filesystem::canonical(path);
  if (options.fio) KVTIER_TRY(CheckFio());
  KVTIER_TRY(CheckBudget(plan));
  return plan;
}

std::vector<std::string> Choices(std::string_view CellKind::* name) {
  std::vector<std::string> choices;
  for (const CellKind& kind : kKinds) {
    if (std::ranges::count(choices, kind.*name) == 0) choices.emplace_back(kind.*name);
  }
  return choices;
}

std::string SizeText(uint64_t bytes) {
  std::string_view unit;
  for (const char* larger : {"K", "M", "G", "T", "P"}) {
    if (bytes < kKiB || bytes % kKiB != 0) break;
    bytes /= kKiB;
    unit = larger;
  }
  return fmt::format("{}{}", bytes, unit);
}

}  // namespace kvtier::bench
