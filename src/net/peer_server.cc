#include "net/peer_server.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <atomic>
#include <list>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "net/handshake.h"
#include "net/responder.h"

namespace kvtier::net {
namespace {

constexpr auto kHandshakeTime = std::chrono::seconds(10);
constexpr auto kTidyInterval = std::chrono::seconds(1);
constexpr size_t kMaxStrangers = 128;

/// Each has a thread. Half the process's descriptors are left for its other work.
size_t MaxConnections() {
  constexpr rlim_t kMost = 2048;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min(limit.rlim_cur / 2, kMost);
}

class Server final : public PeerServer {
 public:
  Server(Listener listener, Handshake handshake, Pool& pool, PeerHooks hooks)
      : listener_(std::move(listener)),
        handshake_(std::move(handshake)),
        service_(pool, std::move(hooks)),
        acceptor_(StartThread("kvtier-accept", [this] { Run(); })) {}

  ~Server() override {
    stopping_ = true;
    listener_.Shut();
    acceptor_.join();
    for (Caller& caller : callers_) caller.Evict();
  }

  [[nodiscard]] uint16_t port() const override { return listener_.port(); }

  void FillStats(ClusterStats& stats) const override {
    stats.served = service_.served.value();
    stats.served_bytes = service_.served_bytes.value();
    stats.received = service_.received.value();
    stats.received_bytes = service_.received_bytes.value();
  }

 private:
  enum class Phase : uint8_t { kStranger, kIdle, kBusy, kEvicted };

  struct Caller {
    void Evict() const {
      if (const auto open = socket.lock()) open->Shut(SHUT_RDWR);
    }
    /// False if it has been evicted.
    bool Become(Phase next) {
      Phase last = phase;
      since = Now();
      return last != Phase::kEvicted && phase.compare_exchange_strong(last, next);
    }

    std::weak_ptr<Socket> socket;
    std::atomic<Phase> phase = Phase::kStranger;
    std::atomic<TimePoint> since = Now();
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  void Run() {
    TimePoint rested = Now();
    while (!stopping_) {
      Survive("accepting a peer", [&] {
        std::optional<Listener::Arrival> arrival = listener_.Accept(Now() + kTidyInterval);
        callers_.remove_if([](const Caller& caller) { return caller.ended.load(); });
        if (arrival && MakeRoom()) Admit(std::move(arrival->socket), arrival->host);
      });
      if (Now() - rested < 10 * kTidyInterval) continue;
      service_.staging.Rest();
      rested = Now();
    }
  }

  /// The newcomer takes the place of the oldest, so those that stay silent shut nobody out.
  bool MakeRoom() {
    const auto count = [&](Phase phase) {
      return static_cast<size_t>(std::ranges::count_if(
          callers_, [&](const Caller& caller) { return caller.phase == phase; }));
    };
    const size_t leaving = count(Phase::kEvicted);
    if (leaving >= kMaxStrangers) return false;
    if (count(Phase::kStranger) >= kMaxStrangers) return EvictOldest(Phase::kStranger);
    return callers_.size() - leaving < max_connections_ || EvictOldest(Phase::kIdle) ||
           EvictOldest(Phase::kStranger);
  }

  bool EvictOldest(Phase phase) {
    const auto oldest = std::ranges::min_element(callers_, {}, [&](const Caller& caller) {
      return std::pair(caller.phase != phase, caller.since.load());
    });
    if (oldest == callers_.end() || !oldest->phase.compare_exchange_strong(phase, Phase::kEvicted))
      return false;
    oldest->Evict();
    return true;
  }

  void Admit(std::shared_ptr<Socket> socket, const std::string& host) {
    std::list<Caller> one(1);
    Caller& caller = one.front();
    caller.socket = socket;
    // The thread takes the socket from here, so that it is closed as soon as the thread is done.
    const auto parcel = std::make_shared<std::shared_ptr<Socket>>(std::move(socket));
    caller.thread = StartThread("kvtier-peer", [this, &caller, parcel, host] {
      Survive("serving a peer", [&] { Serve(caller, std::move(*parcel), host); });
      caller.ended = true;
    });
    callers_.splice(callers_.end(), one);
  }

  void Serve(Caller& caller, std::shared_ptr<Socket> socket, const std::string& host) {
    Connection connection(std::move(socket));
    const auto proven = handshake_.Run(connection, host, Now() + kHandshakeTime);
    if (!proven) {
      // A probe of the port, or a stream that its call no longer needs, only hangs up.
      if (proven.error().code != ErrorCode::kIo || proven.error().message.starts_with("TLS"))
        Warn("refused a connection from {}: {}", host, proven.error().message);
      return;
    }
    Responder responder(service_, connection);
    while (caller.Become(responder.idle() ? Phase::kIdle : Phase::kBusy)) {
      const Result<Frame> frame = responder.Await();
      if (!frame || !caller.Become(Phase::kBusy) || !Permits(*frame, *proven) ||
          !responder.Handle(*frame)) {
        return;
      }
    }
  }

  /// A peer whose tokens have all been withdrawn may only finish what it has begun.
  [[nodiscard]] bool Permits(const Frame& frame, const Handshake::Proven& proven) const {
    return frame.kind == Kind::kTaken || frame.kind == Kind::kDelivery ||
           std::ranges::any_of(proven, std::bind_front(&Tokens::Accepts, &handshake_.tokens()));
  }

  const Listener listener_;
  const Handshake handshake_;
  const size_t max_connections_ = MaxConnections();
  Service service_;
  std::list<Caller> callers_;  // The acceptor's, until it has been joined.
  std::atomic<bool> stopping_ = false;
  std::jthread acceptor_;
};

}  // namespace

Result<std::unique_ptr<PeerServer>> PeerServer::Listen(const HostPort& at, Credentials credentials,
                                                       Pool& pool, PeerHooks hooks) {
  auto handshake = Handshake::For(std::move(credentials), Tls::End::kServer);
  KVTIER_TRY(handshake);
  KVTIER_TRY(handshake->CheckReach(at.host));
  auto listener = Listener::Open(at);
  KVTIER_TRY(listener);
  return std::make_unique<Server>(*std::move(listener), *std::move(handshake), pool,
                                  std::move(hooks));
}

}  // namespace kvtier::net
