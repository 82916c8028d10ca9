#include "host/registry.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>

#include "base/error.h"
#include "base/fork.h"
#include "host/open_pool.h"

namespace kvtier {
namespace {

struct Registry {
  /// Its pool has expired while the directories are being locked or unlocked.
  struct Entry {
    Config config;
    std::weak_ptr<Pool> pool;
  };

  std::mutex mutex;
  std::condition_variable changed;
  std::list<Entry> entries;
};

/// An entry, and the pool that it stands for, which is destroyed first.
struct Registration {
  Registration(Registry& its_registry, const Config& config)
      : registry(its_registry), entry(registry.entries.insert(registry.entries.end(), {config})) {}
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration() {
    pool = nullptr;
    const std::scoped_lock lock(registry.mutex);
    registry.entries.erase(entry);
    registry.changed.notify_all();
  }

  Registry& registry;
  const std::list<Registry::Entry>::iterator entry;
  std::unique_ptr<Pool> pool;
};

bool IsMemoryOnly(const Config& config) {
  const auto enabled = std::ranges::count(config.tiers, true, &TierConfig::enabled);
  return enabled > 0 && enabled == std::ranges::count_if(config.tiers, [](const TierConfig& tier) {
                          return tier.enabled && tier.type == TierType::kMemory;
                        });
}

}  // namespace

Result<std::shared_ptr<Pool>> AcquirePool(const Config& config) {
  if (IsMemoryOnly(config)) return OpenPool(config);
  auto& registry = PerProcess<Registry>();
  std::unique_lock lock(registry.mutex);
  std::shared_ptr<Pool> pool;
  const auto settled = [&] {
    const auto entry = std::ranges::find(registry.entries, config, &Registry::Entry::config);
    return entry == registry.entries.end() || (pool = entry->pool.lock()) != nullptr;
  };
  if (!registry.changed.wait_for(lock, Seconds(config.timeouts.flush_s), settled)) {
    return Fail(ErrorCode::kTimeout, "another store with this config is stuck on a drive");
  }
  if (pool) return pool;

  const auto registration = std::make_shared<Registration>(registry, config);
  lock.unlock();
  auto opened = OpenPool(config);
  KVTIER_TRY(opened);
  registration->pool = *std::move(opened);
  pool = std::shared_ptr<Pool>(registration, registration->pool.get());
  const std::scoped_lock relock(registry.mutex);
  registration->entry->pool = pool;
  registry.changed.notify_all();
  return pool;
}

}  // namespace kvtier
