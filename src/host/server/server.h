#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "base/descriptor.h"
#include "host/server/conversation.h"
#include "host/server/reception.h"

namespace kvtier {

/// Accepts connections, and gives each a thread, so that no client waits behind another's drive.
class Server {
 public:
  struct Door {
    Descriptor listener;
    bool foreign;  ///< It is the tenants' socket.
  };

  /// The reception must outlive it.
  explicit Server(Reception& reception) : reception_(reception) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  /// Ends every call, flushes each guest and tells it the outcome.
  ~Server();

  /// Accepts at one more door from now on. One thread at a time may call it.
  void Open(Door door);
  [[nodiscard]] bool listening() const { return listening_; }

 private:
  struct Caller {
    std::unique_ptr<Conversation> conversation;  // Null once its thread is done with it.
    std::jthread thread;
  };

  struct Entrance {
    Door door;
    std::jthread acceptor;
  };

  void AcceptAt(const Door& door);
  void Start(Descriptor socket, bool foreign);

  Reception& reception_;
  /// Strangers who have yet to prove themselves.
  Allowance greetings_{64};
  std::mutex mutex_;
  std::list<Caller> callers_;
  std::atomic<bool> listening_ = false;
  std::list<Entrance> entrances_;
};

}  // namespace kvtier
