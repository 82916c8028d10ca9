#include "cluster/master/options.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "cluster/coordinator.h"

namespace kvtier::cluster {
namespace {

double InSeconds(MasterOptions::Span span) { return std::chrono::duration<double>(span).count(); }

auto TimingsOf(const MasterOptions& options) {
  return std::to_array<std::pair<const char*, MasterOptions::Span>>(
      {{"heartbeat", options.heartbeat},
       {"silence", options.silence},
       {"expiry", options.expiry},
       {"engine-expiry", options.engine_expiry},
       {"reaper-interval", options.reaper_interval},
       {"hit-ttl", options.hit_ttl},
       {"hit-sweep", options.hit_sweep},
       {"shutdown", options.shutdown}});
}

}  // namespace

Result<> CheckOptions(const MasterOptions& options) {
  for (const auto& [name, span] : TimingsOf(options)) {
    if (span.count() < 1 || span > std::chrono::days(365))
      return Fail(ErrorCode::kConfig, "{} must be from 0.001 s to a year", name);
  }
  if (options.silence <= options.heartbeat || options.expiry < options.silence) {
    return Fail(ErrorCode::kConfig,
                "silence ({} s) must be above heartbeat ({} s), and not above expiry ({} s)",
                InSeconds(options.silence), InSeconds(options.heartbeat),
                InSeconds(options.expiry));
  }
  if (options.index_shards < 1 || options.index_shards > 4096)
    return Fail(ErrorCode::kConfig, "index-shards must be from 1 to 4096");
  if (options.hit_batch_limit < 1 || options.hit_batch_limit > kMaxBlocksPerCall)
    return Fail(ErrorCode::kConfig, "hit-batch-limit must be from 1 to {}", kMaxBlocksPerCall);
  return {};
}

std::string DescribeTimings(const MasterOptions& options) {
  std::string text;
  for (const auto& [name, span] : TimingsOf(options))
    text += fmt::format("{}{} {} s", text.empty() ? "" : ", ", name, InSeconds(span));
  return text;
}

}  // namespace kvtier::cluster
