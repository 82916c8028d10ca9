#include "cluster/rpc/service.h"

#include <unordered_map>

#include "base/error.h"
#include "cluster/master/packing.h"
#include "cluster/rpc/protocol.h"
#include "kvtier/cluster/v1/router.pb.h"
#include "kvtier/namespace.h"

namespace kvtier::cluster::rpc {
namespace {

constexpr Deadline kNoDeadline = Deadline::max();

template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

template <typename Value, typename Reply>
Result<> WriteResult(const Result<Value>& result, Reply& reply) {
  KVTIER_TRY(result);
  Write(*result, reply);
  return {};
}

void WritePeers(const std::vector<Peer>& peers, Repeated<v1::Peer>& out) {
  out.Reserve(static_cast<int>(peers.size()));
  for (const Peer& peer : peers) Write(peer, *out.Add());
}

std::vector<std::string_view> KeysOf(const Repeated<std::string>& keys) {
  return {keys.begin(), keys.end()};
}

Result<> OnJoin(Master& master, const v1::JoinRequest& request, v1::JoinReply& reply) {
  const Result<Terms> terms =
      master.Join(Read(request.profile()), Read(request.load()), request.displace(), kNoDeadline);
  KVTIER_TRY(terms);
  if (terms->holder) Write(*terms->holder, *reply.mutable_holder());
  reply.set_heartbeat_ms(terms->heartbeat.count());
  reply.set_placement(static_cast<v1::Placement>(terms->placement));
  reply.set_affinity(static_cast<v1::Affinity>(terms->affinity));
  return {};
}

Result<> OnResync(Master& master, const v1::ResyncRequest& request, v1::Receipt& reply) {
  const Result<std::vector<Holding>> holdings = Read(request.holdings());
  KVTIER_TRY(holdings);
  const ResyncPart part{request.ticket(), request.first(), request.last(), request.sequence(),
                        *holdings};
  return WriteResult(master.TakePart(Read(request.caller()), part), reply);
}

Result<> OnReport(Master& master, const v1::ReportRequest& request, v1::Receipt& reply) {
  const Result<std::vector<Holding>> changes = Read(request.changes());
  KVTIER_TRY(changes);
  return WriteResult(master.Report(Read(request.caller()), request.sequence(), *changes,
                                   Read(request.load()), kNoDeadline),
                     reply);
}

Result<> OnLeave(Master& master, const v1::LeaveRequest& request, v1::LeaveReply& /*reply*/) {
  return master.Leave(Read(request.caller()), kNoDeadline);
}

Result<> OnLocate(Master& master, const v1::LocateRequest& request, v1::LocateReply& reply) {
  const Result<std::vector<Digest>> digests = ReadDigests(request.digests());
  KVTIER_TRY(digests);
  const Result<Locations> locations = master.Locate(Read(request.caller()), *digests, kNoDeadline);
  KVTIER_TRY(locations);
  WritePeers(locations->peers, *reply.mutable_peers());
  *reply.mutable_blocks() = Packed(locations->blocks);
  return {};
}

Result<> OnRoutePut(Master& master, const v1::RouteRequest& request, v1::RoutePutReply& reply) {
  const Result<PutRequest> put = Read(request);
  KVTIER_TRY(put);
  const Result<PutRoutes> routes = master.RoutePut(Read(request.caller()), *put, kNoDeadline);
  KVTIER_TRY(routes);
  WritePeers(routes->peers, *reply.mutable_peers());
  *reply.mutable_blocks() = Packed(routes->blocks);
  reply.set_settled(routes->settled);
  return {};
}

Result<> OnRouteCopies(Master& master, const v1::RouteRequest& request,
                       v1::RouteCopiesReply& reply) {
  const Result<PutRequest> put = Read(request);
  KVTIER_TRY(put);
  const auto peers =
      master.RouteCopies(Read(request.caller()), *put, request.copies(), kNoDeadline);
  KVTIER_TRY(peers);
  WritePeers(*peers, *reply.mutable_peers());
  return {};
}

Result<> OnListNodes(Master& master, const v1::ListNodesRequest& request,
                     v1::ListNodesReply& reply) {
  const auto nodes = master.ListNodes(request.with_metrics(), kNoDeadline);
  KVTIER_TRY(nodes);
  for (const NodeRecord& node : *nodes) {
    v1::Node& out = *reply.add_nodes();
    Write(node.profile, *out.mutable_profile());
    Write(node.load, *out.mutable_load());
    out.set_blocks(node.blocks);
    out.set_silent_ms(node.silent_for.count());
  }
  return {};
}

Result<> OnMergeGenerations(Master& master, const v1::Generations& request,
                            v1::Generations& reply) {
  return WriteResult(master.MergeGenerations(Read(request), kNoDeadline), reply);
}

Result<> OnPostRemoval(Master& master, const v1::Removal& request, v1::LogPlace& reply) {
  const Result<Removal> removal = Read(request);
  KVTIER_TRY(removal);
  return WriteResult(master.PostRemoval(removal->stamp, removal->digests, kNoDeadline), reply);
}

Result<> OnListRemovals(Master& master, const v1::LogPlace& request, v1::Backlog& reply) {
  const Result<Backlog> backlog = master.ListRemovals(Read(request), kNoDeadline);
  KVTIER_TRY(backlog);
  for (const Removal& removal : backlog->removals) Write(removal, *reply.add_removals());
  reply.mutable_forgotten()->Add(backlog->forgotten.begin(), backlog->forgotten.end());
  return {};
}

Result<> OnRegister(Master& master, const v1::RegisterRequest& request, v1::RegisterReply& reply) {
  const Result<Enrolment> enrolment = master.Enrol(Read(request.profile()), request.displace());
  KVTIER_TRY(enrolment);
  if (enrolment->holder) Write(*enrolment->holder, *reply.mutable_holder());
  reply.set_session(enrolment->session);
  reply.set_expiry_ms(enrolment->expiry.count());
  return {};
}

Result<> OnListEngines(Master& master, const v1::ListEnginesRequest& /*request*/,
                       v1::ListEnginesReply& reply) {
  const Result<std::vector<Profile>> engines = master.ListEngines();
  KVTIER_TRY(engines);
  for (const Profile& engine : *engines) Write(engine, *reply.add_engines());
  return {};
}

Peer EngineOf(const v1::BlocksRequest& request) { return {request.id(), request.incarnation()}; }

/// Anything but a tier is out of the range that the master takes.
size_t KindOf(v1::Tier tier) { return static_cast<size_t>(tier) - v1::TIER_GPU; }

template <bool kHeld>
Result<> OnSetBlocks(Master& master, const v1::BlocksRequest& request, v1::BlocksReply& reply) {
  return master
      .SetEngineBlocks(EngineOf(request), KeysOf(request.hashes()), KindOf(request.tier()), kHeld)
      .map([&](bool known) { reply.set_known(known); });
}

Result<> OnRevokeAll(Master& master, const v1::BlocksRequest& request, v1::BlocksReply& reply) {
  std::optional<size_t> kind;
  if (request.tier() != v1::TIER_UNSPECIFIED) kind = KindOf(request.tier());
  return master.RevokeEngineBlocks(EngineOf(request), kind).map([&](bool known) {
    reply.set_known(known);
  });
}

Result<> OnMatchBlocks(Master& master, const v1::MatchRequest& request, v1::MatchReply& reply) {
  const auto matches = master.MatchEngineBlocks(KeysOf(request.hashes()), request.count_hits());
  KVTIER_TRY(matches);
  for (const EngineMatch& match : *matches) {
    v1::EngineMatch& out = *reply.add_matches();
    Write(match.peer, *out.mutable_peer());
    const std::array lists{out.mutable_gpu(), out.mutable_memory(), out.mutable_disk()};
    for (size_t tier = 0; tier < kTierKinds; ++tier)
      lists[tier]->Add(match.by_tier[tier].begin(), match.by_tier[tier].end());
  }
  return {};
}

Result<> OnHitCounts(Master& master, const v1::HitCountsRequest& request,
                     v1::HitCountsReply& reply) {
  const Result<std::vector<uint64_t>> counts = master.HitCounts(KeysOf(request.hashes()));
  KVTIER_TRY(counts);
  reply.mutable_counts()->Add(counts->begin(), counts->end());
  return {};
}

Result<> OnMatchPrefix(Master& master, const v1::PrefixRequest& request, v1::PrefixReply& reply) {
  const auto& fields = request.mapping().fields();
  const Namespace name_space = request.has_mapping()
                                   ? Namespace::FromFields({fields.begin(), fields.end()})
                                   : Namespace(request.name());
  const auto matches =
      master.MatchPrefix(request.tenant(), name_space.encoded(), KeysOf(request.keys()));
  KVTIER_TRY(matches);
  for (const PrefixMatch& match : *matches) {
    v1::PrefixMatch& out = *reply.add_matches();
    Write(match.peer, *out.mutable_peer());
    out.set_blocks(match.blocks);
    out.set_memory_blocks(match.memory_blocks);
  }
  return {};
}

template <typename Request, typename Reply>
Result<grpc::ByteBuffer> Answer(Result<> (*handler)(Master&, const Request&, Reply&),
                                Master& master, const grpc::ByteBuffer& bytes) {
  google::protobuf::Arena arena;
  Request& request = *google::protobuf::Arena::CreateMessage<Request>(&arena);
  Reply& reply = *google::protobuf::Arena::CreateMessage<Reply>(&arena);
  if (!Parse(bytes, request))
    return Fail(ErrorCode::kInvalidArgument, "the request is not a {}", request.GetTypeName());
  KVTIER_TRY(handler(master, request, reply));
  return Serialize(reply);
}

template <auto kHandler>
std::pair<const std::string, Method> Entry(std::string_view service, std::string_view name) {
  return {std::string(service).append(name), [](Master& master, const grpc::ByteBuffer& bytes) {
            return Answer(kHandler, master, bytes);
          }};
}

}  // namespace

Method FindMethod(const std::string& name) {
  static const std::unordered_map<std::string, Method> kMethods = {
      Entry<OnJoin>(kMasterService, "Join"),
      Entry<OnResync>(kMasterService, "Resync"),
      Entry<OnReport>(kMasterService, "Report"),
      Entry<OnLeave>(kMasterService, "Leave"),
      Entry<OnLocate>(kMasterService, "Locate"),
      Entry<OnRoutePut>(kMasterService, "RoutePut"),
      Entry<OnRouteCopies>(kMasterService, "RouteCopies"),
      Entry<OnListNodes>(kMasterService, "ListNodes"),
      Entry<OnMergeGenerations>(kMasterService, "MergeGenerations"),
      Entry<OnPostRemoval>(kMasterService, "PostRemoval"),
      Entry<OnListRemovals>(kMasterService, "ListRemovals"),
      Entry<OnRegister>(kRouterService, "Register"),
      Entry<OnListEngines>(kRouterService, "ListEngines"),
      Entry<OnSetBlocks<true>>(kRouterService, "ReportBlocks"),
      Entry<OnSetBlocks<false>>(kRouterService, "RevokeBlocks"),
      Entry<OnRevokeAll>(kRouterService, "RevokeAll"),
      Entry<OnMatchBlocks>(kRouterService, "MatchBlocks"),
      Entry<OnHitCounts>(kRouterService, "HitCounts"),
      Entry<OnMatchPrefix>(kRouterService, "MatchPrefix"),
  };
  const auto found = kMethods.find(name);
  return found == kMethods.end() ? nullptr : found->second;
}

}  // namespace kvtier::cluster::rpc
