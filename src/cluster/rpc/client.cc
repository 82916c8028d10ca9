#include <algorithm>

#include "base/address.h"
#include "base/error.h"
#include "cluster/master/checks.h"
#include "cluster/master/packing.h"
#include "cluster/master/resync.h"
#include "cluster/rpc/links.h"
#include "cluster/rpc/protocol.h"

namespace kvtier::cluster {
namespace {

using rpc::Read;
using rpc::Write;

class RemoteMaster final : public Coordinator {
 public:
  RemoteMaster(const std::vector<std::string>& masters, const net::Credentials& credentials)
      : links_(masters, credentials) {}

  Result<Terms> Join(const Profile& profile, const Load& load, bool displace,
                     Deadline deadline) override {
    v1::JoinRequest request;
    Write(profile, *request.mutable_profile());
    Write(load, *request.mutable_load());
    request.set_displace(displace);
    v1::JoinReply reply;
    KVTIER_TRY(links_.Call("Join", request, reply, deadline));
    const auto policy = rpc::ReadPolicy(reply.placement(), reply.affinity());
    if (!policy || reply.heartbeat_ms() == 0 || reply.heartbeat_ms() >> 40 != 0) return Nonsense();
    return Terms{reply.has_holder() ? std::optional(Read(reply.holder())) : std::nullopt,
                 std::chrono::milliseconds(reply.heartbeat_ms()), policy->first, policy->second};
  }

  Result<Receipt> Resync(const Peer& self, uint64_t sequence, const Parts& parts,
                         Deadline deadline) override {
    return ResyncInParts(sequence, parts, [&](const ResyncPart& part) {
      auto request = From<v1::ResyncRequest>(self);
      request.set_ticket(part.ticket);
      request.set_first(part.first);
      request.set_last(part.last);
      request.set_sequence(part.sequence);
      Write(part.holdings, *request.mutable_holdings());
      // A whole resync may be allowed minutes, which one master's silence must not use up.
      constexpr auto kPartPatience = std::chrono::seconds(5);
      return CallForReceipt("Resync", request, std::min(deadline, Now() + kPartPatience));
    });
  }

  Result<Receipt> Report(const Peer& self, uint64_t sequence, std::span<const Holding> changes,
                         const Load& load, Deadline deadline) override {
    auto request = From<v1::ReportRequest>(self);
    request.set_sequence(sequence);
    Write(changes, *request.mutable_changes());
    Write(load, *request.mutable_load());
    return CallForReceipt("Report", request, deadline);
  }

  Result<> Leave(const Peer& self, Deadline deadline) override {
    v1::LeaveReply reply;
    return links_.Call("Leave", From<v1::LeaveRequest>(self), reply, deadline);
  }

  Result<Locations> Locate(const Peer& self, std::span<const Digest> digests,
                           Deadline deadline) override {
    auto request = From<v1::LocateRequest>(self);
    *request.mutable_digests() = Packed(digests);
    v1::LocateReply reply;
    KVTIER_TRY(links_.Call("Locate", request, reply, deadline));
    Locations locations;
    if (!TakePeers(reply, locations.peers) || !Unpack(reply.blocks(), locations.blocks) ||
        locations.blocks.size() != digests.size()) {
      return Nonsense();
    }
    for (const auto& replicas : locations.blocks) {
      if (!AllWithin(replicas, locations.peers)) return Nonsense();
    }
    return locations;
  }

  Result<PutRoutes> RoutePut(const Peer& self, const PutRequest& put, Deadline deadline) override {
    auto request = From<v1::RouteRequest>(self);
    Write(put, request);
    v1::RoutePutReply reply;
    KVTIER_TRY(links_.Call("RoutePut", request, reply, deadline));
    PutRoutes routes{.settled = reply.settled()};
    if (!TakePeers(reply, routes.peers) || !Unpack(reply.blocks(), routes.blocks) ||
        routes.blocks.size() != put.digests.size() || !AllWithin(routes.blocks, routes.peers)) {
      return Nonsense();
    }
    return routes;
  }

  Result<std::vector<Peer>> RouteCopies(const Peer& self, const PutRequest& put, uint32_t count,
                                        Deadline deadline) override {
    auto request = From<v1::RouteRequest>(self);
    Write(put, request);
    request.set_copies(count);
    v1::RouteCopiesReply reply;
    KVTIER_TRY(links_.Call("RouteCopies", request, reply, deadline));
    std::vector<Peer> peers;
    if (!TakePeers(reply, peers) || peers.size() > count) return Nonsense();
    return peers;
  }

  Result<std::vector<NodeRecord>> ListNodes(bool with_metrics, Deadline deadline) override {
    v1::ListNodesRequest request;
    request.set_with_metrics(with_metrics);
    v1::ListNodesReply reply;
    KVTIER_TRY(links_.Call("ListNodes", request, reply, deadline));
    std::vector<NodeRecord> nodes;
    for (const v1::Node& node : reply.nodes()) {
      nodes.push_back({Read(node.profile()), Read(node.load()), node.blocks(),
                       std::chrono::milliseconds(node.silent_ms())});
      if (!CheckProfile(nodes.back().profile, /*stores=*/true)) return Nonsense();
    }
    return nodes;
  }

  Result<Generations> MergeGenerations(const Generations& own, Deadline deadline) override {
    v1::Generations request;
    Write(own, request);
    v1::Generations reply;
    KVTIER_TRY(links_.Call("MergeGenerations", request, reply, deadline));
    return Read(reply);
  }

  Result<LogPlace> PostRemoval(ScopeStamp stamp, std::span<const Digest> digests,
                               Deadline deadline) override {
    v1::Removal request;
    Write(Removal{.stamp = stamp, .digests = {digests.begin(), digests.end()}}, request);
    v1::LogPlace reply;
    KVTIER_TRY(links_.Call("PostRemoval", request, reply, deadline));
    if (reply.number() == 0) return Nonsense();
    return Read(reply);
  }

  Result<Backlog> ListRemovals(LogPlace seen, Deadline deadline) override {
    v1::LogPlace request;
    Write(seen, request);
    v1::Backlog reply;
    KVTIER_TRY(links_.Call("ListRemovals", request, reply, deadline));
    Backlog backlog{.forgotten = {reply.forgotten().begin(), reply.forgotten().end()}};
    for (const v1::Removal& entry : reply.removals()) {
      Result<Removal> removal = Read(entry);
      // A reader goes on until the log ends, so it must move forward.
      if (!removal || (removal->place.epoch == seen.epoch && removal->place.number <= seen.number))
        return Nonsense();
      seen = removal->place;
      backlog.removals.push_back(*std::move(removal));
    }
    return backlog;
  }

  [[nodiscard]] std::string address() const override { return links_.address(); }

 private:
  template <typename Request>
  static Request From(const Peer& self) {
    Request request;
    Write(self, *request.mutable_caller());
    return request;
  }

  template <typename Reply>
  static bool TakePeers(const Reply& reply, std::vector<Peer>& peers) {
    peers.reserve(reply.peers_size());
    return std::ranges::all_of(reply.peers(), [&](const v1::Peer& peer) {
      return CheckPeer(peers.emplace_back(Read(peer)), /*stores=*/true).has_value();
    });
  }

  static bool AllWithin(std::span<const uint16_t> indices, const std::vector<Peer>& peers) {
    return std::ranges::all_of(
        indices, [&](uint16_t index) { return index == Locations::kNone || index < peers.size(); });
  }

  [[nodiscard]] tl::unexpected<Error> Nonsense() const {
    return Fail(ErrorCode::kUnavailable, "the master at {}: its reply makes no sense", address());
  }

  Result<Receipt> CallForReceipt(std::string_view method, const rpc::Links::Message& request,
                                 Deadline deadline) {
    v1::Receipt reply;
    KVTIER_TRY(links_.Call(method, request, reply, deadline));
    Result<Receipt> receipt = Read(reply);
    if (!receipt) return Nonsense();
    return receipt;
  }

  rpc::Links links_;
};

}  // namespace

Result<std::unique_ptr<Coordinator>> DialMasters(const std::vector<std::string>& masters,
                                                 const net::Credentials& credentials) {
  if (masters.empty()) return Fail(ErrorCode::kConfig, "there is no master to dial");
  for (const std::string& master : masters) {
    const std::optional<HostPort> address = HostPort::Parse(master);
    if (!address || address->port == 0)
      return Fail(ErrorCode::kConfig, "a master is HOST:PORT, and \"{}\" is not", master);
    if (!credentials.MayReach(address->host)) {
      return Fail(ErrorCode::kConfig, "{} is beyond loopback, so it needs TLS or a trusted fabric",
                  address->host);
    }
  }
  if (credentials.tls && credentials.tls->cert.empty() != credentials.tls->key.empty())
    return Fail(ErrorCode::kConfig, "a TLS certificate and its key go together");
  return std::make_unique<RemoteMaster>(masters, credentials);
}

}  // namespace kvtier::cluster
