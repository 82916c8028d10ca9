#pragma once

#include <memory>
#include <span>
#include <vector>

#include "host/protocol/messages.h"
#include "net/transport.h"
#include "pool/backend.h"

namespace kvtier {

class Link;

/// An attached store's own connections to the cluster's other nodes. Its owner says where to go,
/// and does whatever fails here. Thread-safe.
class Peers {
 public:
  /// Null if they cannot be reached from this process.
  static std::unique_ptr<Peers> Open(Link& link, const wire::PeerAccess& access);

  /// Reads into host memory the blocks in `which` that peers have, and takes them off that list.
  void Get(Keys keys, Buffers buffers, std::vector<size_t>& which, ReadMode mode,
           std::span<uint64_t> write_ids, std::span<Status> statuses, Deadline deadline);
  /// Sends the ops that `rooms` directs, and says in `publish` how that went.
  void Put(const wire::Rooms& rooms, std::span<WriteOp> ops, wire::Publish& publish,
           Deadline deadline);

 private:
  Peers(Link& link, uint32_t replicas) : link_(link), replicas_(replicas) {}
  /// False for directions that make no sense for `count` blocks. Drops those that lead over RDMA,
  /// which only the owner has.
  static bool Adopt(net::Directions& directions, size_t count);

  Link& link_;
  const uint32_t replicas_;
  const std::shared_ptr<net::Tokens> tokens_ = std::make_shared<net::Tokens>();
  std::unique_ptr<net::TcpTransport> transport_;
  const std::unique_ptr<WorkerPool> workers_ = net::MakePeerWorkers();
};

}  // namespace kvtier
