#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <map>
#include <mutex>

#include "base/clock.h"
#include "base/fork.h"

namespace kvtier {
namespace {

constexpr int kLinesPerMinute = 10;

struct Log {
  struct Quota {
    TimePoint renews;
    int used = 0;
  };

  // Not spdlog's registry or its locking sinks: an engine may use those, and fork with them held.
  Log() { logger.set_pattern("[%Y-%m-%d %T] kvtier %l: %v"); }

  std::mutex mutex;
  spdlog::logger logger{"kvtier", std::make_shared<spdlog::sinks::stderr_sink_st>()};
  std::map<const void*, Quota> quotas;
};

}  // namespace

void WriteWarning(const void* site, std::string_view message) {
  Log& log = PerProcess<Log>();
  const std::scoped_lock lock(log.mutex);
  Log::Quota& quota = log.quotas[site];
  if (Now() >= quota.renews) quota = {Now() + std::chrono::minutes(1), 0};
  if (quota.used == kLinesPerMinute) return;
  const bool last = ++quota.used == kLinesPerMinute;
  log.logger.warn("{}{}", message, last ? " (no more like this for up to a minute)" : "");
}

}  // namespace kvtier
