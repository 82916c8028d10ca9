#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "base/clock.h"
#include "base/counter.h"
#include "base/fork.h"
#include "base/printable.h"

namespace kvtier {
namespace {

constexpr int kLinesPerMinute = 10;

std::atomic<LogLevel> least_logged = LogLevel::kWarning;

struct LogState {
  struct Quota {
    TimePoint renews;
    int used = 0;
    uint64_t dropped = 0;
  };

  // Not spdlog's registry or its locking sinks: an engine may use those, and fork with them held.
  LogState() {
    logger.set_pattern("[%Y-%m-%d %T] kvtier %l: %v");
    logger.set_level(spdlog::level::debug);
  }

  std::mutex mutex;
  spdlog::logger logger{"kvtier", std::make_shared<spdlog::sinks::stderr_sink_st>()};
  std::map<std::pair<const void*, size_t>, Quota> quotas;
  Counter dropped;
};

/// Sites that only pass an error on all have the format "{}". Its first words tell them apart, so
/// that a flood of one does not hide another.
size_t KindOf(std::string_view message) {
  constexpr size_t kKindsPerSite = 61;
  const size_t end = message.find_first_not_of("abcdefghijklmnopqrstuvwxyz ");
  return std::hash<std::string_view>()(message.substr(0, end)) % kKindsPerSite;
}

}  // namespace

void SetLogLevel(LogLevel level) { least_logged = level; }

bool Logs(LogLevel level) { return level >= least_logged.load(std::memory_order_relaxed); }

void WriteLog(LogLevel level, const void* site, std::string_view message) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err, spdlog::level::off};
  auto& log = PerProcess<LogState>();
  const std::scoped_lock lock(log.mutex);
  LogState::Quota& quota = log.quotas[{site, KindOf(message)}];
  std::string note;
  if (Now() >= quota.renews) {
    if (quota.dropped > 0) note = fmt::format(" ({} like this were dropped)", quota.dropped);
    quota = {Now() + std::chrono::minutes(1)};
  }
  if (quota.used == kLinesPerMinute) {
    ++quota.dropped;
    log.dropped.Add();
    return;
  }
  if (level != LogLevel::kDebug && ++quota.used == kLinesPerMinute)
    note = " (no more like this for up to a minute)";
  log.logger.log(kLevels[static_cast<size_t>(level)], "{}{}", Printable(message), note);
}

void WriteRequested(std::string_view message) {
  if (!Logs(LogLevel::kError)) return;
  auto& log = PerProcess<LogState>();
  const std::scoped_lock lock(log.mutex);
  log.logger.info("{}", message);
}

uint64_t DroppedLogLines() { return PerProcess<LogState>().dropped.value(); }

}  // namespace kvtier
