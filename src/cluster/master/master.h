#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/coordinator.h"
#include "cluster/master/options.h"
#include "cluster/master/registry.h"
#include "cluster/master/resync.h"
#include "cluster/master/routine.h"
#include "cluster/master/state.h"
#include "cluster/master/stats.h"

namespace kvtier::cluster {

/// The answer to an engine or a router that registers an id.
struct Enrolment {
  std::optional<Peer> holder;  ///< As in Terms.
  uint64_t session = 0;        ///< Changes whenever the master drops all of the id's blocks.
  std::chrono::milliseconds expiry{};
};

/// The blocks of a query that the engines of one id hold.
struct EngineMatch {
  Peer peer;
  std::array<std::vector<uint32_t>, kTierKinds> by_tier;  ///< Indices in the query.
};

/// How much of a chain, from its start, one node's store has.
struct PrefixMatch {
  Peer peer;
  uint32_t blocks = 0;
  uint32_t memory_blocks = 0;  ///< The same, without its disks.
};

/// The master's logic, over any State. Thread-safe. A bad request fails with kInvalidArgument. No
/// call waits for anything but the state, which has timeouts of its own, so deadlines are unused.
class Master final : public Coordinator {
 public:
  using Keys = std::span<const std::string_view>;

  /// Keeps its state in memory unless it is given one. A state that is down is no error.
  static Result<std::unique_ptr<Master>> Start(const MasterOptions& options = {},
                                               std::unique_ptr<State> state = nullptr);
  ~Master() override;

  Result<Terms> Join(const Profile& profile, const Load& load, bool displace,
                     Deadline deadline) override;
  Result<Receipt> Resync(const Peer& self, uint64_t sequence, const Parts& parts,
                         Deadline deadline) override;
  Result<Receipt> TakePart(const Peer& self, const ResyncPart& part);
  Result<Receipt> Report(const Peer& self, uint64_t sequence, std::span<const Holding> changes,
                         const Load& load, Deadline deadline) override;
  Result<> Leave(const Peer& self, Deadline deadline) override;
  Result<std::vector<NodeRecord>> ListNodes(bool with_metrics, Deadline deadline) override;

  Result<Locations> Locate(const Peer& self, std::span<const Digest> digests,
                           Deadline deadline) override;
  Result<PutRoutes> RoutePut(const Peer& self, const PutRequest& request,
                             Deadline deadline) override;
  Result<std::vector<Peer>> RouteCopies(const Peer& self, const PutRequest& request, uint32_t count,
                                        Deadline deadline) override;

  Result<Generations> MergeGenerations(const Generations& own, Deadline deadline) override;
  Result<LogPlace> PostRemoval(ScopeStamp stamp, std::span<const Digest> digests,
                               Deadline deadline) override;
  Result<Backlog> ListRemovals(LogPlace seen, Deadline deadline) override;

  [[nodiscard]] std::string address() const override { return "this process"; }

  // For routers. An engine's blocks are kept under a node's id or a registered one, and the calls
  // that change them return false if there is no such id, or it is another incarnation's. 0 is
  // any incarnation.

  /// Registers an id with no storage, or renews it. Leave() ends it.
  Result<Enrolment> Enrol(const Profile& profile, bool displace);
  /// By id.
  Result<std::vector<Profile>> ListEngines();
  /// `tier` is below kTierKinds.
  Result<bool> SetEngineBlocks(const Peer& engine, Keys hashes, size_t tier, bool held);
  /// In every tier, if none is given.
  Result<bool> RevokeEngineBlocks(const Peer& engine, std::optional<size_t> tier);
  /// `count_hits` adds one for each distinct hash that some engine holds.
  Result<std::vector<EngineMatch>> MatchEngineBlocks(Keys hashes, bool count_hits);
  Result<std::vector<uint64_t>> HitCounts(Keys hashes);
  /// The longest first. `name_space` is Namespace::encoded().
  Result<std::vector<PrefixMatch>> MatchPrefix(const std::string& tenant,
                                               const std::string& name_space, Keys keys);

  [[nodiscard]] MasterStats stats() const;
  /// Adds to one of those.
  void Tally(uint64_t MasterStats::* counter, uint64_t amount = 1);

 private:
  class Routing;
  /// Where the last block of a call was sent. The next call may continue the chain before any
  /// report has told of it.
  struct RecentRoute {
    Digest digest;
    uint64_t at_ms = 0;
    std::vector<std::string> ids;
  };

  Master(const MasterOptions& options, std::unique_ptr<State> state);

  /// Gives the id to a node, or to an engine if there is no `load`.
  Result<Enrolment> Admit(const Profile& profile, const Load* load, bool displace);
  bool Apply(Holder holder, std::span<const Holding> changes);
  /// Null if the spot is dead, silent, or not of the kind that is wanted.
  const Roster::Claim* LiveClaim(const Registry::View& view, Spot spot, bool of_engine) const;
  Result<> TrimLog(uint64_t excess_bytes);

  Result<> Watch();
  Result<> Reap();
  Routine::Rest Tidy(const std::stop_token& stop);

  const MasterOptions options_;
  const std::unique_ptr<State> state_;
  Registry registry_;
  std::atomic<bool> every_shard_up_ = true;

  std::mutex routing_mutex_;
  std::vector<RecentRoute> recent_routes_;

  mutable std::mutex stats_mutex_;
  MasterStats stats_;

  TimePoint reap_from_;
  TimePoint last_watch_ = Now();
  TimePoint last_hit_sweep_ = Now();
  std::optional<Routine> reaper_;
  std::optional<Routine> sweeper_;
};

}  // namespace kvtier::cluster
