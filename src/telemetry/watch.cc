#include "telemetry/watch.h"

#include <algorithm>

#include "base/log.h"
#include "base/thread.h"
#include "host/owner.h"
#include "kvtier/store.h"
#include "telemetry/site.h"

namespace kvtier {
namespace {

/// Lets the pool ask its owner and its site without keeping them alive, which would leave the
/// site's own thread to destroy it.
struct SiteLink {
  std::mutex mutex;
  Reception* reception = nullptr;
  telemetry::Site* site = nullptr;
};

struct PoolWatch {
  PoolWatch() = default;
  PoolWatch(const PoolWatch&) = delete;
  PoolWatch& operator=(const PoolWatch&) = delete;
  ~PoolWatch() { Point(nullptr, nullptr); }

  void Point(Reception* reception, telemetry::Site* at) const {
    const std::scoped_lock lock(link->mutex);
    link->reception = reception;
    link->site = at;
  }

  const std::shared_ptr<SiteLink> link = std::make_shared<SiteLink>();
  std::unique_ptr<telemetry::Site> site;
};

}  // namespace

std::shared_ptr<void> ServeTelemetry(const Config& config, Owner& owner) {
  const bool listens = !config.telemetry.listen.value_or("").empty();
  if (!listens && !config.cluster) return nullptr;
  const auto watch = std::make_shared<PoolWatch>();
  Pool& pool = *owner.pool();
  watch->Point(&owner.reception(), nullptr);
  // A node sends its master what the pool gives, and a new epoch is how that knows of a restart.
  pool.AddToStats([link = watch->link, epoch = owner.GetStats().epoch](Stats& stats) {
    stats.epoch = epoch;
    stats.version = Version();
    const std::scoped_lock lock(link->mutex);
    if (link->reception != nullptr) stats.clients = link->reception->guests();
    if (link->site != nullptr) stats.dashboard = link->site->url();
  });
  if (!listens) return watch;
  Survive("starting telemetry", [&] {
    auto site = telemetry::Site::Open(
        config.telemetry,
        {.look = [&owner] { return telemetry::Snapshot{owner.GetStats()}; },
         .ready = [&pool] { return std::ranges::any_of(pool.stack().levels(), &Level::usable); }});
    if (!site) return Warn("no telemetry: {}", site.error().message);
    watch->site = *std::move(site);
    watch->Point(&owner.reception(), watch->site.get());
  });
  return watch;
}

}  // namespace kvtier
