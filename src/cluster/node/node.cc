#include "cluster/node/node.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "cluster/node/courier.h"
#include "cluster/node/purger.h"
#include "cluster/node/whereabouts.h"
#include "net/peer_server.h"
#include "pool/session.h"
#include "telemetry/stats_json.h"

namespace kvtier::cluster {
namespace {

constexpr auto kJoinPatience = std::chrono::seconds(3);

struct NodeOptions {
  Config config;
  net::Credentials credentials;
  std::shared_ptr<Coordinator> master;
};

class Node final : public net::Network {
 public:
  Node(Pool& pool, NodeOptions options, std::unique_ptr<net::TcpTransport> tcp,
       std::unique_ptr<Rdma> rdma)
      : options_(std::move(options)),
        context_{pool,
                 options_.config.cluster.value_or(ClusterConfig()),
                 {NodeIdOf(options_.config), RandomId(), "", rdma != nullptr},
                 options_.master,
                 std::move(tcp),
                 std::move(rdma)},
        gauge_(pool, options_.config),
        announcer_(
            context_,
            {[this] { return Open(); }, [this](bool heartbeat) { return LoadNow(heartbeat); },
             [this](const Receipt& receipt, bool now) { return purger_.CatchUp(receipt, now); }}),
        traffic_(context_, announcer_, gauge_),
        courier_(context_, announcer_, traffic_),
        purger_(context_, [this](std::span<const Digest> digests, Deadline deadline) {
          const bool was_sending = courier_.AwaitBatch(deadline);
          traffic_.atlas().Forget(digests);
          return was_sending;
        }) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  /// Once it has left it is told of no removal, so by then no block may be on its way from here.
  ~Node() override {
    const bool joined = announcer_.Stop();
    server_ = nullptr;
    courier_.AwaitBatch(Deadline::max());
    if (joined) announcer_.Leave();
  }

  void Start() { announcer_.Start(Now() + kJoinPatience); }

  [[nodiscard]] const net::Credentials& credentials() const override {
    return options_.credentials;
  }
  [[nodiscard]] const ClusterConfig& config() const override { return context_.config; }

  void Inquire(std::span<const Digest> digests, std::span<uint8_t> found, bool to_read,
               Deadline deadline) override {
    traffic_.Inquire(digests, found, to_read, deadline);
  }
  void Fetch(std::span<PeerFetch* const> ops, Deadline deadline, const Opened& opened) override {
    traffic_.Fetch(ops, deadline, opened);
  }
  net::Directions DirectReads(std::span<const Digest> digests, Deadline deadline) override {
    return traffic_.DirectReads(digests, deadline);
  }
  void NoteReads(uint64_t blocks, uint64_t bytes) override { traffic_.NoteReads(blocks, bytes); }
  net::Directions DirectPut(std::span<WriteOp* const> ops, Deadline deadline) override {
    return traffic_.DirectPut(ops, deadline);
  }
  void NotePut(const net::Directions& directions, std::span<WriteOp* const> ops) override {
    traffic_.NoteSent(directions, ops, true);
  }
  void NoteSilent(const net::Directions& directions, std::span<const uint16_t> peers) override {
    traffic_.NoteSilent(directions, peers);
  }

  void Put(std::span<WriteOp* const> ops, Deadline deadline) override {
    const net::Directions directions = DirectPut(ops, deadline);
    if (directions.empty()) return;
    traffic_.Send(directions, ops, config().replicas - 1, deadline);
    NotePut(directions, ops);
  }

  void Replicate(std::span<WriteOp* const> ops) override {
    announcer_.Hasten();
    if (config().replicas == 1) return;
    std::vector<Departure> blocks;
    for (const WriteOp* op : ops) {
      if (op->state == WriteState::kStored)
        blocks.push_back({op->digest, op->stamp, op->block.size});
    }
    courier_.Replicate(blocks, config().replicas - 1);
  }

  Result<> Flush(uint64_t scope_id, TimePoint& reported, Deadline deadline) override {
    AwaitReplicas(deadline);
    (void)traffic_.FlushPeers(scope_id, deadline);
    Result<> announced = Announce(deadline);
    KVTIER_TRY(traffic_.ReportLoss(scope_id, reported));
    return announced;
  }

  Result<> Remove(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
                  Deadline deadline) override {
    const Result<> removed = purger_.Remove(stamp, digests, found, deadline);
    traffic_.atlas().Forget(digests);
    (void)Announce(deadline);
    return removed;
  }
  Result<> Clear(uint64_t scope_id, Deadline deadline) override {
    return purger_.Clear(scope_id, deadline);
  }
  void CatchUp(Deadline deadline) override {
    if (announcer_.reachable()) (void)purger_.ExchangeGenerations(deadline);
  }

  Result<net::DrainReport> Drain(Deadline deadline, const std::atomic<bool>& stop) override {
    gauge_.SetDraining(true);
    KVTIER_TRY(announcer_.Flush(deadline));
    return courier_.Drain(deadline, stop);
  }
  void CancelDrain() override {
    gauge_.SetDraining(false);
    (void)announcer_.Flush(Now() + kJoinPatience);
  }

  ClusterStats Stats() override {
    ClusterStats stats{.node_id = context_.self.id, .transport = credentials().tls ? "tls" : "tcp"};
    if (context_.rdma) {
      stats.transport += ", rdma";
      stats.rdma_read_bytes = context_.rdma->read_bytes();
    }
    announcer_.FillStats(stats);
    traffic_.FillStats(stats);
    if (gauge_.draining() && stats.state == "joined") stats.state = "draining";
    const std::scoped_lock lock(mutex_);
    stats.address = profile_.peer.address;
    if (server_) server_->FillStats(stats);
    return stats;
  }

 private:
  /// A name that does not resolve yet, or a port that is still taken, leaves the node alone for
  /// now.
  Result<Profile> Open() {
    if (server_) return profile_;
    const Result<std::string> host = AddressOf(config());
    KVTIER_TRY(host);
    const HostPort at{config().listen.empty() ? *host : config().listen,
                      static_cast<uint16_t>(config().port)};
    auto server = net::PeerServer::Listen(
        at, credentials(), context_.pool,
        {.answer =
             [this](std::string_view request) {
               return Respond(request, std::bind_front(&Node::AnswerTo, this));
             },
         .missed = [this](std::span<const Digest> digests) { announcer_.Repeat(digests); },
         .received =
             [this](std::span<const Departure> blocks, uint32_t copies) {
               announcer_.Hasten();
               courier_.Replicate(blocks, copies);
             },
         .takes_blocks = [this] { return !gauge_.draining(); },
         .bypass = context_.rdma ? context_.rdma->bypass() : nullptr});
    KVTIER_TRY(server);
    const std::scoped_lock lock(mutex_);
    server_ = *std::move(server);
    profile_ = {context_.self, config().tags, config().storage_only};
    profile_.peer.address = HostPort{*host, server_->port()}.Text();
    return profile_;
  }

  Load LoadNow(bool heartbeat) {
    if (heartbeat) gauge_.MeasureDrives();
    Load load = gauge_.Read();
    load.draining |= context_.pool.stack().bypassed();
    if (heartbeat) load.metrics = StatsToJson(context_.pool.GetStats());
    return load;
  }

  /// The blocks are safe already, so slow replicas are waited for, but fail nothing.
  void AwaitReplicas(Deadline deadline) {
    if (!courier_.AwaitReplicas(net::PatienceFor({.has_spare = true}, deadline)))
      Warn("flush is not waiting for the replicas that have yet to be made");
  }

  /// With no master nothing is visible to anyone, and all will be once there is one. That must not
  /// fail an engine whose own tiers work.
  Result<> Announce(Deadline deadline) {
    const Result<> told = announcer_.Flush(deadline);
    return told || told.error().code == ErrorCode::kTimeout ? told : Result<>();
  }

  Answer FlushFor(uint64_t scope_id, Deadline deadline) {
    Pool& pool = context_.pool;
    // The pool outlives this node.
    const Result<> flushed = Session({std::shared_ptr<void>(), &pool}, "", "").FlushLocally();
    AwaitReplicas(deadline);
    const Result<> announced = Announce(deadline);
    WriteBehind* queue = pool.writer().write_behind();
    return {.error = !flushed     ? flushed.error().message
                     : !announced ? announced.error().message
                                  : "",
            .losses = pool.stack().LostSyncs() + (queue != nullptr ? queue->Lost(scope_id) : 0)};
  }

  Answer AnswerTo(const Question& question, Deadline deadline) {
    Answer answer;
    if (question.kind == Question::kFlush) {
      answer = FlushFor(question.stamp.id, deadline);
    } else if (question.kind == Question::kRemove || question.kind == Question::kClear) {
      answer = purger_.Obey(question, deadline);
      // So that no lookup finds them once the removal has returned.
      if (std::ranges::count(answer.found, 1) > 0 && announcer_.reachable())
        (void)Announce(deadline);
    } else if (question.kind != Question::kPing) {
      answer.error = fmt::format("kvtier {} does not know that request", Version());
    }
    answer.incarnation = context_.self.incarnation;
    return answer;
  }

  const NodeOptions options_;
  const Context context_;
  Gauge gauge_;
  Announcer announcer_;
  Traffic traffic_;
  Courier courier_;
  Purger purger_;
  std::mutex mutex_;  // Only the announcer's thread changes these two.
  Profile profile_;
  std::unique_ptr<net::PeerServer> server_;
};

}  // namespace

Result<net::Credentials> CredentialsOf(const ClusterConfig& cluster) {
  const bool on_this_machine = std::ranges::all_of(cluster.masters, [](const std::string& master) {
    return IsLoopback(HostPort::Parse(master).value_or(HostPort()).host);
  });
  if (std::error_code unknown; !on_this_machine && !exists(cluster.token_file, unknown)) {
    return Fail(
        ErrorCode::kConfig,
        "there is no token at {}; copy the master's token file there, or set cluster.token_file",
        cluster.token_file.native());
  }
  return net::Credentials::Load(cluster.token_file, on_this_machine, cluster.tls,
                                cluster.trusted_fabric);
}

Result<> StartNode(Pool& pool, const Config& config, const net::Credentials& credentials,
                   std::shared_ptr<Coordinator> master) {
  NodeOptions options{config, credentials, std::move(master)};
  const ClusterConfig cluster = config.cluster.value_or(ClusterConfig());
  auto tcp = net::TcpTransport::Open(options.credentials, cluster.streams);
  KVTIER_TRY(tcp);
  auto rdma = OpenRdma(cluster, options.credentials);
  KVTIER_TRY(rdma);
  const auto node =
      std::make_shared<Node>(pool, std::move(options), *std::move(tcp), *std::move(rdma));
  pool.Keep(node);
  pool.stack().SetRemote(node.get());
  node->Start();
  return {};
}

}  // namespace kvtier::cluster
