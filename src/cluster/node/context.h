#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/coordinator.h"
#include "cluster/rdma/rdma.h"
#include "net/directions.h"
#include "net/transport.h"
#include "pool/pool.h"

namespace kvtier::cluster {

/// What one node asks of another. Later releases may add kinds, and fields at the end.
struct Question {
  enum Kind : uint8_t { kPing, kFlush, kRemove, kClear };

  uint8_t kind = kPing;
  uint64_t budget_ns = 0;
  ScopeStamp stamp{};
  LogPlace place{};  ///< Of a removal that is in the master's log.
  std::vector<Digest> digests{};
};

struct Answer {
  uint64_t incarnation = 0;
  std::string error{};
  std::vector<uint8_t> found{};  ///< For each digest of a removal.
  bool was_sending = false;      ///< Blocks were on their way to a third node during the removal.
  uint64_t losses = 0;           ///< After a flush: how often writes of that scope have been lost.
};

/// What the parts of a node share.
struct Context {
  /// Fails only if no answer comes.
  Result<Answer> Ask(const Peer& peer, Question question, Deadline deadline) const;
  /// Whether that very run of the node answers.
  [[nodiscard]] bool IsAlive(const Peer& peer) const;

  Pool& pool;
  const ClusterConfig config;
  const Peer self;  ///< Without its address.
  const std::shared_ptr<Coordinator> master;
  const std::unique_ptr<net::TcpTransport> tcp;
  const std::unique_ptr<Rdma> rdma;  ///< Null if this node has none.
  const std::unique_ptr<WorkerPool> workers = net::MakePeerWorkers();
};

/// The other end of Context::Ask(). Empty for a request that makes no sense.
std::string Respond(std::string_view request,
                    const std::function<Answer(const Question&, Deadline)>& answer);

/// Gives the blocks of this host's tiers, nearest tier first and some at a time. One that several
/// tiers have comes once.
class Walk {
 public:
  explicit Walk(const Stack& stack) : tiers_(stack.tiers()) {}

  /// False at the end.
  bool Next(std::vector<Departure>& blocks);

 private:
  std::span<const std::shared_ptr<Tier>> tiers_;
  size_t tier_ = 0;
  Slot next_ = kNoSlot;
};

std::vector<Digest> DigestsOf(std::span<const Departure> blocks);

}  // namespace kvtier::cluster
