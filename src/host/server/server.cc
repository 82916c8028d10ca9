#include "host/server/server.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/unix_socket.h"

namespace kvtier {
namespace {

/// The owner may be an engine, which needs descriptors of its own, and tenants must leave some for
/// its user's stores. The kernel gives out the lowest number that is free.
bool CanSpare(const Descriptor& socket, bool foreign) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
         std::cmp_less(socket.get(), limit.rlim_cur / 4 * (foreign ? 2 : 3));
}

}  // namespace

void Server::Open(Door door) {
  std::list<Entrance> fresh;
  Entrance& entrance = fresh.emplace_back(Entrance{std::move(door)});
  entrance.acceptor = StartThread("kvtier-accept", [this, &entrance] { AcceptAt(entrance.door); });
  entrances_.splice(entrances_.end(), fresh);
  listening_ = true;
}

// Clients may still be using what they were lent. So none of it is released until the last call
// that could reuse it has ended.
Server::~Server() {
  std::unique_lock lock(mutex_);
  reception_.stopping() = true;
  lock.unlock();
  for (const Entrance& entrance : entrances_) shutdown(entrance.door.listener.get(), SHUT_RDWR);
  entrances_.clear();
  for (Caller& caller : callers_) {
    if (caller.conversation) caller.conversation->Interrupt();
  }
  for (Caller& caller : callers_) caller.thread.join();
  for (Caller& caller : callers_) {
    if (caller.conversation)
      Survive("flushing for a client", [&] { caller.conversation->SayFarewell(); });
  }
}

void Server::AcceptAt(const Door& door) {
  for (pollfd watch{door.listener.get(), POLLIN, 0}; !reception_.stopping();) {
    if (poll(&watch, 1, -1) <= 0 || reception_.stopping()) continue;
    if (Descriptor socket = Accept(door.listener)) {
      Survive("accepting a connection", [&] { Start(std::move(socket), door.foreign); });
    } else if (errno != EAGAIN && errno != ECONNABORTED && !reception_.stopping()) {
      Warn("cannot accept a connection: {}", ErrnoText(errno));
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }
}

void Server::Start(Descriptor socket, bool foreign) {
  if (!CanSpare(socket, foreign)) {
    const wire::Refusal refusal{
        Fail(ErrorCode::kUnavailable,
             "the pool's owner is short of descriptors; raise its `ulimit -n`")
            .value()};
    Warn("refusing a connection: {}", refusal.error.message);
    wire::Channel(std::move(socket), false).Send(refusal, Now());
    return;
  }
  Allowance::Share greeting = greetings_.Take(foreign ? 1 : 0);
  if (!greeting) return;
  std::list<Caller> finished;  // Joined after the lock is given up.
  std::list<Caller> fresh(1);
  Caller& caller = fresh.front();
  caller.conversation =
      std::make_unique<Conversation>(reception_, std::move(socket), foreign, std::move(greeting));
  const std::scoped_lock lock(mutex_);
  caller.thread = StartThread("kvtier-serve", [this, &caller] {
    Survive("greeting a client", [&] { caller.conversation->Run(); });
    std::unique_ptr<Conversation> over;
    const std::scoped_lock ending(mutex_);
    if (!reception_.stopping()) over = std::move(caller.conversation);
  });
  for (auto at = callers_.begin(); at != callers_.end();) {
    const auto each = at++;
    if (!each->conversation) finished.splice(finished.end(), callers_, each);
  }
  callers_.splice(callers_.end(), fresh);
}

}  // namespace kvtier
