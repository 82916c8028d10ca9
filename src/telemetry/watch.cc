#include "telemetry/watch.h"

#include <algorithm>

#include "base/log.h"
#include "base/thread.h"
#include "host/owner.h"
#include "telemetry/site.h"

namespace kvtier {
namespace {

/// Lets the pool ask for the site's address without keeping the site alive, which would leave the
/// site's own thread to destroy it.
struct SiteLink {
  std::mutex mutex;
  telemetry::Site* site = nullptr;
};

struct PoolWatch {
  PoolWatch() = default;
  PoolWatch(const PoolWatch&) = delete;
  PoolWatch& operator=(const PoolWatch&) = delete;
  ~PoolWatch() { Point(nullptr); }

  void Point(telemetry::Site* at) const {
    const std::scoped_lock lock(link->mutex);
    link->site = at;
  }

  const std::shared_ptr<SiteLink> link = std::make_shared<SiteLink>();
  std::unique_ptr<telemetry::Site> site;
};

}  // namespace

std::shared_ptr<void> ServeTelemetry(const Config& config, Owner& owner) {
  if (config.telemetry.listen.value_or("").empty()) return nullptr;
  const auto watch = std::make_shared<PoolWatch>();
  Pool& pool = *owner.pool();
  pool.AddToStats([link = watch->link](Stats& stats) {
    const std::scoped_lock lock(link->mutex);
    if (link->site != nullptr) stats.dashboard = link->site->url();
  });
  Survive("starting telemetry", [&] {
    auto site = telemetry::Site::Open(
        config.telemetry,
        {.look = [&owner] { return telemetry::Snapshot{owner.GetStats()}; },
         .ready = [&pool] { return std::ranges::any_of(pool.stack().levels(), &Level::usable); }});
    if (!site) return Warn("no telemetry: {}", site.error().message);
    watch->site = *std::move(site);
    watch->Point(watch->site.get());
  });
  return watch;
}

}  // namespace kvtier
