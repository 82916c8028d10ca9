#pragma once

#include <mutex>

#include "cluster/master/master.h"
#include "cluster/node/node.h"
#include "net/net_rig.h"
#include "net/network.h"

namespace kvtier::cluster {

/// The way to a master in this process, which a test can stop, replace or hold up.
class MasterLine final : public Coordinator {
 public:
  /// Whatever the last one knew is lost.
  void StartMaster(uint64_t removal_log_bytes = kMiB) {
    const auto never = std::chrono::hours(1);
    Use(Master::Start({.heartbeat = std::chrono::milliseconds(20),
                       .silence = never,
                       .expiry = never,
                       .index_shards = 4,
                       .removal_log_bytes = removal_log_bytes})
            .value());
  }
  void StopMaster() { Use(nullptr); }

  Result<Terms> Join(const Profile& profile, const Load& load, bool displace,
                     Deadline deadline) override {
    return Ask(&Coordinator::Join, profile, load, displace, deadline);
  }
  Result<Receipt> Resync(const Peer& self, uint64_t sequence, const Parts& parts,
                         Deadline deadline) override {
    return Ask(&Coordinator::Resync, self, sequence, parts, deadline);
  }
  Result<Receipt> Report(const Peer& self, uint64_t sequence, std::span<const Holding> changes,
                         const Load& load, Deadline deadline) override {
    return Ask(&Coordinator::Report, self, sequence, changes, load, deadline);
  }
  Result<> Leave(const Peer& self, Deadline deadline) override {
    leaves.Pass();
    return Ask(&Coordinator::Leave, self, deadline);
  }
  Result<Locations> Locate(const Peer& self, std::span<const Digest> digests,
                           Deadline deadline) override {
    return Ask(&Coordinator::Locate, self, digests, deadline);
  }
  Result<PutRoutes> RoutePut(const Peer& self, const PutRequest& request,
                             Deadline deadline) override {
    return Ask(&Coordinator::RoutePut, self, request, deadline);
  }
  Result<std::vector<Peer>> RouteCopies(const Peer& self, const PutRequest& request, uint32_t count,
                                        Deadline deadline) override {
    return Ask(&Coordinator::RouteCopies, self, request, count, deadline);
  }
  Result<std::vector<NodeRecord>> ListNodes(bool with_metrics, Deadline deadline) override {
    node_lists.Pass();
    return Ask(&Coordinator::ListNodes, with_metrics, deadline);
  }
  Result<Generations> MergeGenerations(const Generations& own, Deadline deadline) override {
    return Ask(&Coordinator::MergeGenerations, own, deadline);
  }
  Result<LogPlace> PostRemoval(ScopeStamp stamp, std::span<const Digest> digests,
                               Deadline deadline) override {
    return Ask(&Coordinator::PostRemoval, stamp, digests, deadline);
  }
  Result<Backlog> ListRemovals(LogPlace seen, Deadline deadline) override {
    log_reads.Pass();
    return Ask(&Coordinator::ListRemovals, seen, deadline);
  }
  [[nodiscard]] std::string address() const override { return "this process"; }

  Gate leaves;
  Gate node_lists;
  Gate log_reads;

 private:
  void Use(std::shared_ptr<Coordinator> master) {
    const std::scoped_lock lock(mutex_);
    master_.swap(master);
  }

  template <typename Method, typename... Arguments>
  std::invoke_result_t<Method, Coordinator&, const Arguments&...> Ask(
      Method method, const Arguments&... arguments) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Coordinator> master = master_;
    lock.unlock();
    if (!master) return tl::unexpected(Error{ErrorCode::kUnavailable, "there is no master"});
    return std::invoke(method, *master, arguments...);
  }

  std::mutex mutex_;
  std::shared_ptr<Coordinator> master_;
};

/// A rig whose pool is a node, with memory over a drive. Its peers reach it on loopback.
class NodeRig final : public Rig {
 public:
  NodeRig(std::shared_ptr<MasterLine> line, std::string id, const ClusterConfig& cluster = {})
      : line_(std::move(line)) {
    config_.tiers = {MemoryTier(2 * kMiB), Disk(16 * kMiB)};
    ClusterConfig& own = config_.cluster.emplace(cluster);
    own.node_id = std::move(id);
    own.address = "127.0.0.1";
    own.rdma = RdmaUse::kOff;
    Start();
  }

  void Start() {
    Open();
    EXPECT_TRUE(StartNode(*pool_.lock(), config_, net::WithToken("a token for the tests"), line_));
  }
  void Stop() { session_ = nullptr; }
  void Share(const Names& keys, size_t size) {
    EXPECT_THAT(Put(keys, size), AllAre(Status::kOk));
    EXPECT_TRUE(session_->Flush());
  }
  net::Network& network() { return dynamic_cast<net::Network&>(*pool_.lock()->stack().remote()); }
  /// How many blocks its drive has.
  uint64_t Blocks() { return TierAt(1).blocks; }

  using Rig::As, Rig::Clear, Rig::config_, Rig::Drive, Rig::FaultsOf, Rig::Hits, Rig::Lookup,
      Rig::Put, Rig::Remove, Rig::session_, Rig::TierAt;

 private:
  void TestBody() override {}

  const std::shared_ptr<MasterLine> line_;
};

}  // namespace kvtier::cluster
