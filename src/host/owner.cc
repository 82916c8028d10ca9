#include "host/owner.h"

#include <sys/stat.h>

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>

#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/thread.h"
#include "host/open_pool.h"

namespace kvtier {
namespace {

constexpr auto kLeastPatience = std::chrono::milliseconds(1500);

struct Registry {
  /// Its owner has expired while the directories are being locked or unlocked.
  struct Entry {
    Config config;
    std::weak_ptr<Owner> owner;
  };

  std::mutex mutex;
  std::condition_variable changed;
  std::list<Entry> entries;
};

/// An entry, and the owner that it stands for, which is destroyed first.
struct Registration {
  Registration(Registry& its_registry, const Config& config)
      : registry(its_registry), entry(registry.entries.insert(registry.entries.end(), {config})) {}
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration() {
    owner = nullptr;
    const std::scoped_lock lock(registry.mutex);
    registry.entries.erase(entry);
    registry.changed.notify_all();
  }

  Registry& registry;
  const std::list<Registry::Entry>::iterator entry;
  std::unique_ptr<Owner> owner;
};

/// The last owner may give this seat up a moment after the others.
Result<Seat> TakeTenantSeat(const std::filesystem::path& socket) {
  const Deadline patience = Now() + std::chrono::seconds(2);
  for (Backoff backoff;;) {
    Result<Seat> seat = Seat::Take(socket, DEFFILEMODE);
    if (seat || seat.error().code != ErrorCode::kUnavailable || !backoff.Wait(patience))
      return seat;
  }
}

}  // namespace

Result<std::unique_ptr<Owner>> Owner::ElectAndOpen(const Config& config, Watcher watcher,
                                                   const Extension& extend) {
  const TimePoint start = Now();
  auto elected = Elect(config);
  KVTIER_TRY(elected);
  if (!elected->has_value()) return nullptr;
  // A drive that hung the election has used up some of the time.
  const auto patience =
      std::max<std::chrono::nanoseconds>(start + kProbePatience - Now(), kLeastPatience);
  AwaitDeadOwner(**elected);
  const auto seats = std::make_shared<Seats>(**std::move(elected));
  auto pool = OpenPool(config, {.patience = patience, .seats = seats});
  KVTIER_TRY(pool);
  if (extend) KVTIER_TRY(extend(**pool));
  auto owner = Serve(config, *std::move(pool), seats);
  KVTIER_TRY(owner);
  Log(LogLevel::kInfo, "this process owns the pool, which it opened in {} ms",
      (Now() - start) / std::chrono::milliseconds(1));
  if (watcher != nullptr) (*owner)->watch_ = watcher(config, **owner);
  return owner;
}

Result<std::shared_ptr<Owner>> Owner::Acquire(const Config& config, Watcher watcher,
                                              const Extension& extend) {
  if (IsPrivate(config)) return ElectAndOpen(config, watcher, extend);
  auto& registry = PerProcess<Registry>();
  std::unique_lock lock(registry.mutex);
  std::shared_ptr<Owner> owner;
  const auto settled = [&] {
    const auto entry = std::ranges::find(registry.entries, config, &Registry::Entry::config);
    return entry == registry.entries.end() || (owner = entry->owner.lock()) != nullptr;
  };
  if (!registry.changed.wait_for(lock, Seconds(config.timeouts.flush_s), settled)) {
    return Fail(ErrorCode::kTimeout, "another store with this config is stuck on a drive");
  }
  if (owner) return owner;

  const auto registration = std::make_shared<Registration>(registry, config);
  lock.unlock();
  auto opened = ElectAndOpen(config, watcher, extend);
  KVTIER_TRY(opened);
  if (!*opened) return nullptr;
  registration->owner = *std::move(opened);
  owner = std::shared_ptr<Owner>(registration, registration->owner.get());
  const std::scoped_lock relock(registry.mutex);
  registration->entry->owner = owner;
  registry.changed.notify_all();
  return owner;
}

Result<std::unique_ptr<Owner>> Owner::Serve(const Config& config, std::shared_ptr<Pool> pool,
                                            std::shared_ptr<Seats> seats) {
  std::unique_ptr<Owner> owner(new Owner(std::move(pool), std::move(seats)));
  auto reception = Reception::Open(config, owner->pool_);
  KVTIER_TRY(reception);
  owner->reception_ = *std::move(reception);
  owner->server_.emplace(*owner->reception_);
  if (!config.host.tenant_socket.empty()) {
    auto seat = TakeTenantSeat(config.host.tenant_socket);
    if (!seat) return Fail(ErrorCode::kConfig, "host.tenant_socket: {}", seat.error().message);
    owner->server_->Open({owner->tenant_seat_.emplace(*std::move(seat)).TakeListener(), true});
  }
  owner->seats_->HandListenersTo([server = &*owner->server_](Descriptor listener) {
    server->Open({std::move(listener), false});
  });
  return owner;
}

Owner::~Owner() {
  seats_->HandListenersTo(nullptr);
  // Most of the flushing is done while clients are still served, so that the gap is short.
  if (server_ && reception_->guests() > 0) Survive("flushing", [&] { (void)Flush(); });
}

Result<> Owner::Flush() { return Session(pool_, "", "").FlushLocally(); }

Stats Owner::GetStats() {
  Stats stats = reception_->GetStats();
  stats.role = shared() ? "owner" : "private";
  return stats;
}

}  // namespace kvtier
