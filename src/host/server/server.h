#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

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
  Server(Reception& reception, std::vector<Door> doors);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  /// Ends every call, flushes each guest and tells it the outcome.
  ~Server();

 private:
  struct Caller {
    std::unique_ptr<Conversation> conversation;  // Null once its thread is done with it.
    std::jthread thread;
  };

  void AcceptAll();
  void Start(Descriptor socket, bool foreign);

  Reception& reception_;
  std::vector<Door> doors_;
  /// Strangers who have yet to prove themselves.
  Allowance greetings_{64};
  std::mutex mutex_;
  std::list<Caller> callers_;
  std::jthread acceptor_;
};

}  // namespace kvtier
