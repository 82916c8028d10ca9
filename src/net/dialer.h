#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "net/connection.h"
#include "net/credentials.h"
#include "pool/peer.h"

namespace kvtier::net {

/// Makes connections to peers, and keeps them between uses. Thread-safe.
class Dialer {
 public:
  /// Returns a connection that is ready for requests.
  using Dial = std::function<Result<std::unique_ptr<Connection>>(const Peer&, Deadline)>;
  /// Leaves the connection with no answer outstanding, or fails.
  using Work = std::function<Result<>(Connection&)>;

  /// A connection is reused only while `tokens` are what they were when it was made, so none is
  /// left for a peer to cut off in mid-call when a rotation ends.
  Dialer(Dial dial, std::shared_ptr<Tokens> tokens, size_t max_idle);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;
  ~Dialer();

  /// If a kept connection fails before the peer has said anything, as when it has restarted, the
  /// work is run again on a new one. A connection whose work failed is closed when this returns.
  Result<> Use(const Peer& peer, Deadline connect_by, const Work& work);

 private:
  struct Route {
    std::string address;
    uint64_t incarnation;
    std::vector<std::string> tokens;
    bool operator==(const Route&) const = default;
  };
  struct Idle {
    Route route;
    TimePoint since;
    std::unique_ptr<Connection> connection;
  };

  std::unique_ptr<Connection> Take(const Route& route);
  void Keep(Route route, std::unique_ptr<Connection> connection);
  void Sweep();

  const Dial dial_;
  const std::shared_ptr<Tokens> tokens_;
  const size_t max_idle_;
  std::mutex mutex_;
  std::condition_variable stopped_;
  bool stopping_ = false;
  std::deque<Idle> idle_;  // The oldest first.
  std::jthread sweeper_;
};

}  // namespace kvtier::net
