#include "net/dialer.h"

#include "base/error.h"
#include "base/thread.h"

namespace kvtier::net {
namespace {

/// Shorter than a server's patience, so that the client is the one to close.
constexpr auto kIdleLife = std::chrono::seconds(20);
constexpr auto kSweepInterval = std::chrono::seconds(2);

}  // namespace

Dialer::Dialer(Dial dial, std::shared_ptr<Tokens> tokens, size_t max_idle)
    : dial_(std::move(dial)),
      tokens_(std::move(tokens)),
      max_idle_(max_idle),
      sweeper_(StartThread("kvtier-dialer", [this] { Sweep(); })) {}

Dialer::~Dialer() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  stopped_.notify_all();
}

Result<> Dialer::Use(const Peer& peer, Deadline connect_by, const Work& work) {
  Route route{peer.address, peer.incarnation, tokens_->All()};
  std::unique_ptr<Connection> connection = Take(route);
  for (bool kept = connection != nullptr;; kept = false) {
    if (!kept) {
      auto dialed = dial_(peer, connect_by);
      KVTIER_TRY(dialed);
      connection = *std::move(dialed);
    }
    const uint64_t heard = connection->frames_read();
    Result<> outcome = work(*connection);
    if (outcome) {
      Keep(std::move(route), std::move(connection));
      return {};
    }
    connection->socket().DropUnsentOnClose();
    if (!kept || connection->frames_read() > heard || outcome.error().code == ErrorCode::kTimeout)
      return outcome;
    connection = nullptr;
  }
}

std::unique_ptr<Connection> Dialer::Take(const Route& route) {
  const std::scoped_lock lock(mutex_);
  const auto latest = std::find_if(idle_.rbegin(), idle_.rend(),
                                   [&](const Idle& idle) { return idle.route == route; });
  if (latest == idle_.rend()) return nullptr;
  std::unique_ptr<Connection> connection = std::move(latest->connection);
  idle_.erase(std::next(latest).base());
  return connection;
}

void Dialer::Keep(Route route, std::unique_ptr<Connection> connection) {
  std::unique_ptr<Connection> surplus;  // Closed after the lock is given up.
  const std::scoped_lock lock(mutex_);
  idle_.push_back({std::move(route), Now(), std::move(connection)});
  if (idle_.size() <= max_idle_) return;
  surplus = std::move(idle_.front().connection);
  idle_.pop_front();
}

void Dialer::Sweep() {
  while (true) {
    std::vector<std::unique_ptr<Connection>> ended;
    std::unique_lock lock(mutex_);
    if (stopped_.wait_for(lock, kSweepInterval, [&] { return stopping_; })) return;
    for (Idle& idle : idle_) {
      if (Now() - idle.since > kIdleLife || idle.connection->socket().HungUp())
        ended.push_back(std::move(idle.connection));
    }
    std::erase_if(idle_, [](const Idle& idle) { return !idle.connection; });
  }
}

}  // namespace kvtier::net
