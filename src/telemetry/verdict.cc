#include "telemetry/verdict.h"

#include <algorithm>
#include <utility>

#include "base/units.h"
#include "telemetry/arithmetic.h"

namespace kvtier::telemetry {
namespace {

/// Fewer keys say little, and a cache that has just started misses them all.
constexpr uint64_t kEnoughKeys = 1000;
constexpr uint64_t kEnoughSampledKeys = 200;
/// Of the blocks asked for.
constexpr double kNotableShare = 0.01;
/// These three are hit ratios, or differences of two.
constexpr double kHelpful = 0.1;
constexpr double kWorthwhileGain = 0.05;
constexpr double kNegligibleLoss = 0.01;

using Findings = std::vector<Finding>;

void CheckTier(const TierStats& tier, Findings& found) {
  const auto say = [&](const char* level, const std::string& what, const char* advice) {
    found.push_back({level, fmt::format("Tier \"{}\" {}", tier.name, what), advice});
  };
  if (tier.state == "skipped" || tier.state == "degraded") {
    say("bad", fmt::format("is {}: {}", tier.state, tier.reason),
        "Run `kvtier doctor` on its host, and mend what it names. The tier is retried by itself.");
  } else if (tier.state == "disabled" && !tier.reason.empty()) {
    say("warn", "was disabled by command.", "`kvtier tier enable` puts it back in use.");
  } else if (tier.state == "recovering") {
    say("tip", "is still loading its list of blocks.", "Wait: hits on it rise as it loads.");
  }
  if (tier.corrupt > 0) {
    say("bad",
        fmt::format("gave {}. None reached an engine.", CountText(tier.corrupt, "corrupt block")),
        "Check the device's health. `kvtier fsck` finds a disk's other damaged blocks.");
  }
  if (tier.io_errors > 0 && tier.state == "ready") {
    say("warn", fmt::format("had {}.", CountText(tier.io_errors, "I/O error")),
        "Look in the kernel's or the server's log, and run `kvtier doctor`.");
  }
  if (tier.over_budget > 0) {
    say("tip",
        fmt::format("did not take {}, to stay within its write budget.",
                    CountText(tier.over_budget, "block")),
        "Raise `write_budget_tb_per_day` if the drive's endurance allows it.");
  }
}

void CheckCalls(const Stats& stats, Findings& found) {
  const uint64_t asked = stats.hits + stats.misses + stats.puts + stats.rejected;
  const auto check = [&](uint64_t blocks, const char* what, const char* advice) {
    if (Ratio(blocks, asked).value_or(0) >= kNotableShare)
      found.push_back({"warn", fmt::format("{} {}", CountText(blocks, "block"), what), advice});
  };
  check(stats.timeouts + stats.rejections.deadline, "ran out of time.",
        "Find the slow tier by its latency, or raise `timeouts.call_s`.");
  check(stats.size_mismatches, "had another size than the reader's buffer.",
        "Engines with different layouts share a namespace. Give each layout its own.");
  check(stats.rejections.no_room, "found no room.",
        "Raise `capacity_gb` or the tenant's quota, or free disk space above `min_free_gb`.");
  check(stats.rejections.long_chain,
        "were cut from prompts that are longer than the cache, or than its write budget allows.",
        "Raise `capacity_gb` until the longest prompt fits. If a tier counts `over_budget`, "
        "put a memory tier before it, or raise `write_budget_tb_per_day`.");
  check(stats.rejections.busy, "came while the disk's queue was full or the room was pinned.",
        "Add a drive to the disk tier, or give the memory tier more `capacity_gb`.");
  check(stats.rejections.hold_limit,
        "could not be lent, since views and reservations held too much.",
        "Release views sooner, or give the memory tier more `capacity_gb`.");
  if (stats.lost_writes > 0) {
    found.push_back({"bad",
                     fmt::format("{} reached no persistent tier.",
                                 CountText(stats.lost_writes, "acknowledged block")),
                     "Mend the disk tier, or make room within `capacity_gb` and `min_free_gb`."});
  }
  if (Ratio(stats.write_behind_bytes, stats.write_behind_limit_bytes).value_or(0) > 0.9) {
    found.push_back({"tip", "The queue for the disk is full, so puts wait for the drive.",
                     "If that lasts, add a drive to the disk tier."});
  }
}

void CheckCluster(const ClusterStats& cluster, Findings& found) {
  if (cluster.state == "alone") {
    found.push_back(
        {"bad", fmt::format("This node is out of its cluster: {}", cluster.reason),
         "Check that the master runs and has the same token. Local tiers still serve."});
  }
  if (cluster.silent_peers > 0) {
    found.push_back({"warn",
                     fmt::format("{} stopped answering.", CountText(cluster.silent_peers, "peer")),
                     "Check the network between the nodes' data ports."});
  }
  if (cluster.corrupt > 0) {
    found.push_back(
        {"warn",
         fmt::format("Peers sent {}. None reached an engine.",
                     CountText(cluster.corrupt, "corrupt block")),
         "Find the node with a damaged tier on the master's dashboard, or check the network."});
  }
}

/// What the simulation gives at a size, less what it gives at the present one.
std::optional<double> GainAt(const Stats& stats, uint64_t percent) {
  const auto ratio = [&](uint64_t size) -> std::optional<double> {
    const auto at = std::ranges::find(stats.estimates, size, &Estimate::capacity_percent);
    if (at == stats.estimates.end() || at->lookup_keys < kEnoughSampledKeys) return std::nullopt;
    return Ratio(at->lookup_hits, at->lookup_keys);
  };
  if (!ratio(percent) || !ratio(100)) return std::nullopt;
  return *ratio(percent) - *ratio(100);
}

std::optional<Finding> AdviseOnSize(const Stats& stats, double ratio) {
  for (const uint64_t times : {2, 4}) {
    const double gain = GainAt(stats, 100 * times).value_or(0);
    if (gain < kWorthwhileGain) continue;
    return Finding{
        "tip",
        fmt::format("At {} the capacity, lookups would find about {}.",
                    times == 2 ? "twice" : "four times", PercentText(std::min(ratio + gain, 1.0))),
        "Raise the largest tier's `capacity_gb`, or add a tier below it."};
  }
  if (ratio < kHelpful) {
    return Finding{
        "tip", "Few prompts repeat a prefix that is stored.",
        "If they should, `kvtier namespaces` shows whether the engines' settings keep them apart."};
  }
  const bool evicts = std::ranges::all_of(stats.tiers, [](const TierStats& tier) {
    return tier.evictions > 0 || tier.state != "ready";
  });
  if (evicts && GainAt(stats, 50).value_or(-1) > -kNegligibleLoss) {
    return Finding{"tip", "Half the capacity would find as much.",
                   "Lower the largest tier's `capacity_gb` if the space has another use."};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Finding> FindFaults(const Stats& stats) {
  Findings found;
  if (stats.bypassed) {
    return {{"warn", "The store is bypassed: reads miss, and puts are rejected.",
             "`kvtier bypass off` puts it back in use."}};
  }
  for (const TierStats& tier : stats.tiers) CheckTier(tier, found);
  CheckCalls(stats, found);
  if (stats.cluster) CheckCluster(*stats.cluster, found);
  return found;
}

Verdict Judge(const Stats& stats, std::vector<Finding> faults) {
  Verdict verdict{.findings = std::move(faults)};
  // Some engines read without looking up.
  const bool looks = stats.lookup_keys > 0;
  const uint64_t asked = looks ? stats.lookup_keys : stats.hits + stats.misses;
  const double ratio = Ratio(looks ? stats.lookup_hits : stats.hits, asked).value_or(0);
  const std::string share = fmt::format("{} of the blocks {} were there", PercentText(ratio),
                                        looks ? "looked up" : "asked for");
  if (asked == 0) {
    verdict.level = "idle";
    verdict.headline = stats.puts > 0 ? "Blocks are being stored, and none has been asked for."
                                      : "Waiting for requests.";
  } else if (ratio >= kHelpful) {
    verdict.level = "good";
    verdict.headline = fmt::format("The cache is helping: {}.", share);
  } else if (asked < kEnoughKeys) {
    verdict.level = "idle";
    verdict.headline = fmt::format("Too early to tell: {}.", share);
  } else {
    verdict.level = "warn";
    verdict.headline = fmt::format("The cache is hardly helping: {}.", share);
  }
  if (asked >= kEnoughKeys) {
    if (auto advice = AdviseOnSize(stats, ratio)) verdict.findings.push_back(*std::move(advice));
  }
  std::ranges::stable_sort(verdict.findings, {}, [](const Finding& finding) {
    return finding.level == "bad" ? 0 : finding.level == "warn" ? 1 : 2;
  });
  if (!verdict.findings.empty() && verdict.findings.front().level != "tip")
    verdict.level = verdict.findings.front().level;
  return verdict;
}

}  // namespace kvtier::telemetry
