#include "trace/replay.h"

#include <algorithm>

#include "base/error.h"
#include "trace/player.h"
#include "trace/report.h"
#include "trace/tiers.h"

namespace kvtier::trace {
namespace {

// Both of these are built up from nothing, so that a setting which is added later cannot lead to a
// live cache.

TierConfig RulesOfTier(const TierConfig& live) {
  return {.name = live.name,
          .type = live.type,
          .capacity_bytes = live.capacity_bytes,
          .high_watermark = live.high_watermark,
          .low_watermark = live.low_watermark,
          .placement = live.placement,
          .huge_pages = live.huge_pages,
          .prefault = live.prefault,
          .min_free_bytes = live.min_free_bytes,
          .direct_io = live.direct_io,
          .page_cache = live.page_cache,
          .io_engine = live.io_engine,
          .queue_depth = live.queue_depth,
          .write_budget_tb_per_day = live.write_budget_tb_per_day};
}

Config RulesOf(const Config& live) {
  Config config{.entry_tier = live.entry_tier,
                .durability = live.durability,
                .eviction_policy = live.eviction_policy,
                .promote_on_read = live.promote_on_read,
                .write_behind_bytes = live.write_behind_bytes,
                .copy_threads = live.copy_threads,
                .timeouts = live.timeouts,
                .circuit_breaker = live.circuit_breaker,
                .shared_evict_grace_s = live.shared_evict_grace_s};
  for (const TierConfig& tier : live.tiers) {
    if (tier.enabled) config.tiers.push_back(RulesOfTier(tier));
  }
  if (config.tiers.empty() && live.fallback_local && live.fallback_local->enabled)
    config.tiers.push_back(RulesOfTier(*live.fallback_local));
  for (size_t i = 0; i < config.tiers.size(); ++i) {
    // Memory stands in for a GPU and a drive for a shared tier, so their defaults are spelt out.
    TierConfig& tier = config.tiers[i];
    const bool above_shared = i + 1 < config.tiers.size() && IsShared(config.tiers[i + 1].type);
    const bool through = tier.type == TierType::kHbm || (IsPersistent(tier.type) && above_shared);
    if (through && tier.placement.offload_trigger == OffloadTrigger::kAuto)
      tier.placement.offload_trigger = OffloadTrigger::kWriteThrough;
    tier.type = IsShared(tier.type)           ? TierType::kFilesystem
                : tier.type == TierType::kHbm ? TierType::kMemory
                                              : tier.type;
  }
  return config;
}

/// Gives each disk tier its folders, if this machine has room for all that would be stored.
Result<> PlaceTiers(const Workload& workload, const std::vector<std::filesystem::path>& folders,
                    Config& config) {
  uint64_t memory = PhysicalMemoryBytes() / 4 * 3;
  uint64_t disk = 0;
  for (const auto& folder : folders) disk += std::filesystem::space(folder).available;
  for (size_t i = 0; i < config.tiers.size(); ++i) {
    TierConfig& tier = config.tiers[i];
    const bool on_disk = IsDisk(tier.type);
    const uint64_t needed =
        std::min(tier.capacity_bytes.value_or(UINT64_MAX), workload.working_set_bytes) +
        (on_disk ? tier.min_free_bytes : 0);
    uint64_t& room = on_disk ? disk : memory;
    if (needed > room) {
      return Fail(ErrorCode::kInvalidArgument,
                  "with --payloads, tier \"{}\" needs {} of {}, and there is {} to spare",
                  tier.name, BytesText(needed), on_disk ? "free space at --path" : "memory",
                  BytesText(room));
    }
    room -= needed;
    if (!on_disk) continue;
    for (const auto& folder : folders) tier.paths.push_back(folder / std::to_string(i));
  }
  return {};
}

const char* NameOf(Eviction policy) {
  return std::ranges::find(kPolicyNames, policy, &decltype(kPolicyNames)::value_type::second)
      ->first;
}

uint64_t FailedCalls(const Stats& stats) {
  return stats.timeouts + stats.io_errors + stats.corrupt;
}

void PrintReplayJson(const Workload& workload, Eviction policy, const Score& score,
                     double seconds) {
  nlohmann::json json;
  json["trace"] = TraceJson(workload);
  json["policy"] = NameOf(policy);
  json["hits"] = score.hits;
  json["hit_ratio"] = Ratio(score.hits, workload.asked_blocks);
  json["tokens_saved"] = OrNull(TokensSaved(workload, score));
  json["rejected_blocks"] = score.stats.rejected;
  json["failed_blocks"] = FailedCalls(score.stats);
  json["verified_blocks"] = score.verified_blocks;
  json["replay_seconds"] = seconds;
  for (const TierStats& tier : score.stats.tiers) {
    nlohmann::json& entry = json["tiers"].emplace_back();
    entry["name"] = tier.name;
    entry["capacity_bytes"] = tier.capacity_bytes;
    entry["used_bytes"] = tier.used_bytes;
    entry["reads"] = tier.hits;
    entry["read_bytes"] = tier.read_bytes;
    entry["written_bytes"] = tier.written_bytes;
    entry["written_tb_per_day"] = OrNull(TerabytesADay(workload, tier.written_bytes));
    entry["evictions"] = tier.evictions;
    entry["over_budget"] = tier.over_budget;
  }
  PrintJson(json);
}

void PrintReplay(const Workload& workload, Eviction policy, const Score& score, double seconds) {
  fmt::print("{}\nHit ratio with {}: {} ({} of {} blocks)", TraceText(workload), NameOf(policy),
             PercentText(Ratio(score.hits, workload.asked_blocks)), CountText(score.hits),
             CountText(workload.asked_blocks));
  if (!workload.has_requests())
    fmt::print("; {} as recorded",
               PercentText(Ratio(workload.recorded_hits, workload.asked_blocks)));
  if (const auto tokens = TokensSaved(workload, score))
    fmt::print("\nPrefill tokens saved: {}", CountText(*tokens));
  std::vector<std::vector<std::string>> rows{
      {"tier", "capacity", "used", "reads", "read", "written", "TB/day", "evictions"}};
  for (const TierStats& tier : score.stats.tiers) {
    rows.push_back(
        {tier.name, tier.capacity_bytes > 0 ? BytesText(tier.capacity_bytes) : "no limit",
         BytesText(tier.used_bytes), CountText(tier.hits), BytesText(tier.read_bytes),
         BytesText(tier.written_bytes), NumberText(TerabytesADay(workload, tier.written_bytes)),
         CountText(tier.evictions)});
  }
  fmt::print("\n\n{}\n", TableText(rows));
  uint64_t over_budget = 0;
  for (const TierStats& tier : score.stats.tiers) over_budget += tier.over_budget;
  for (const auto& [count, what] :
       {std::pair(score.stats.rejected, "Blocks that found no room"),
        std::pair(over_budget, "Blocks that the write budget kept off a disk"),
        std::pair(FailedCalls(score.stats), "Blocks that timed out or failed"),
        std::pair(score.verified_blocks, "Blocks read and verified")}) {
    if (count > 0) fmt::print("{}: {}\n", what, CountText(count));
  }
  fmt::print("The replay took {}.\n", DurationText(seconds));
}

}  // namespace

Result<Config> ReplayConfig(const ReplayOptions& options) {
  Result<Config> config = PlainTiers(options.dram_bytes, options.disk_bytes);
  if (config->tiers.empty())
    config =
        (options.config_file.empty() ? LoadConfig() : LoadConfig(options.config_file)).map(RulesOf);
  KVTIER_TRY(config);
  if (config->tiers.empty())
    return Fail(ErrorCode::kConfig,
                "the config has no tiers; give its owner's, or --dram and --disk");
  if (options.write_budget_tb_per_day > 0 &&
      std::ranges::none_of(config->tiers, IsDisk, &TierConfig::type))
    return Fail(ErrorCode::kInvalidArgument, "--write-budget needs a disk tier");
  config->eviction_policy = options.policy.value_or(config->eviction_policy);
  SetWriteBudget(*config, options.write_budget_tb_per_day);
  return config;
}

Result<> Replay(const Workload& workload, Config config, const ReplayOptions& options,
                const std::vector<std::filesystem::path>& folders,
                const std::function<Result<>()>& check) {
  if (options.payloads) KVTIER_TRY(PlaceTiers(workload, folders, config));
  const TimePoint start = Now();
  const Result<Score> score = Play(workload, config, {options.payloads, options.speed, check});
  KVTIER_TRY(score);
  const double seconds = std::chrono::duration<double>(Now() - start).count();
  (options.json ? PrintReplayJson : PrintReplay)(workload, config.eviction_policy, *score, seconds);
  return {};
}

}  // namespace kvtier::trace
