#include "cluster/rpc/protocol.h"

#include <grpc/support/log.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "cluster/master/packing.h"

namespace kvtier::cluster::rpc {

static_assert(static_cast<int>(PutPlacement::kRandom) == v1::PLACEMENT_RANDOM);
static_assert(static_cast<int>(PutAffinity::kSame) == v1::AFFINITY_SAME);
static_assert(static_cast<int>(PutAffinity::kLocal) == v1::AFFINITY_LOCAL);
static_assert(static_cast<int>(Receipt::Standing::kUnknown) == v1::Receipt::STANDING_UNKNOWN);

void AdoptGrpcLog() {
  gpr_set_log_function([](gpr_log_func_args* line) { Warn("gRPC: {}", line->message); });
}

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message) {
  const grpc::Slice slice(message.ByteSizeLong());
  message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
  return {&slice, 1};
}

bool Parse(const grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message) {
  const google::protobuf::LogSilencer quiet;  // The caller says that it failed.
  grpc::Slice slice;
  return (bytes.TrySingleSlice(&slice).ok() || bytes.DumpToSingleSlice(&slice).ok()) &&
         message.ParseFromArray(slice.begin(), static_cast<int>(slice.size()));
}

grpc::Status StatusOf(const Error& error) {
  switch (error.code) {
    case ErrorCode::kInvalidArgument:
      return {grpc::INVALID_ARGUMENT, error.message};
    case ErrorCode::kConfig:
      return {grpc::FAILED_PRECONDITION, error.message};
    default:
      return {grpc::UNAVAILABLE, error.message};
  }
}

ErrorCode CodeOf(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::INVALID_ARGUMENT:
    case grpc::RESOURCE_EXHAUSTED:
      return ErrorCode::kInvalidArgument;
    case grpc::UNAUTHENTICATED:
    case grpc::FAILED_PRECONDITION:
    case grpc::UNIMPLEMENTED:
      return ErrorCode::kConfig;
    case grpc::DEADLINE_EXCEEDED:
      return ErrorCode::kTimeout;
    default:
      return ErrorCode::kUnavailable;
  }
}

void Write(const Peer& peer, v1::Peer& out) {
  out.set_id(peer.id);
  out.set_incarnation(peer.incarnation);
  out.set_address(peer.address);
  out.set_rdma(peer.rdma);
}

Peer Read(const v1::Peer& peer) {
  return {peer.id(), peer.incarnation(), peer.address(), peer.rdma()};
}

void Write(const Profile& profile, v1::Profile& out) {
  Write(profile.peer, *out.mutable_peer());
  out.mutable_tags()->insert(profile.tags.begin(), profile.tags.end());
  out.set_storage_only(profile.storage_only);
}

Profile Read(const v1::Profile& profile) {
  return {
      Read(profile.peer()), {profile.tags().begin(), profile.tags().end()}, profile.storage_only()};
}

void Write(const Load& load, v1::Load& out) {
  out.set_capacity_bytes(load.capacity_bytes);
  out.set_used_bytes(load.used_bytes);
  out.set_draining(load.draining);
  out.set_metrics(load.metrics);
}

Load Read(const v1::Load& load) {
  return {load.capacity_bytes(), load.used_bytes(), load.draining(), load.metrics()};
}

void Write(const LogPlace& place, v1::LogPlace& out) {
  out.set_epoch(place.epoch);
  out.set_number(place.number);
}

LogPlace Read(const v1::LogPlace& place) { return {place.epoch(), place.number()}; }

void Write(const Generations& generations, v1::Generations& out) {
  out.mutable_by_scope()->insert(generations.begin(), generations.end());
}

Generations Read(const v1::Generations& generations) {
  return {generations.by_scope().begin(), generations.by_scope().end()};
}

void Write(const Removal& removal, v1::Removal& out) {
  Write(removal.place, *out.mutable_place());
  out.set_scope(removal.stamp.id);
  out.set_generation(removal.stamp.generation);
  *out.mutable_digests() = Packed(removal.digests);
}

Result<Removal> Read(const v1::Removal& removal) {
  Result<std::vector<Digest>> digests = ReadDigests(removal.digests());
  KVTIER_TRY(digests);
  return Removal{
      Read(removal.place()), {removal.scope(), removal.generation()}, *std::move(digests)};
}

void Write(const Receipt& receipt, v1::Receipt& out) {
  out.set_standing(static_cast<v1::Receipt::Standing>(receipt.standing));
  out.set_nodes(receipt.nodes);
  out.set_generations_hash(receipt.generations_hash);
  Write(receipt.last_removal, *out.mutable_last_removal());
}

Result<Receipt> Read(const v1::Receipt& receipt) {
  if (!v1::Receipt::Standing_IsValid(receipt.standing()))
    return Fail(ErrorCode::kInvalidArgument, "the standing is not one that is known");
  return Receipt{static_cast<Receipt::Standing>(receipt.standing()), receipt.nodes(),
                 receipt.generations_hash(), Read(receipt.last_removal())};
}

void Write(const PutRequest& request, v1::RouteRequest& out) {
  out.set_placement(static_cast<v1::Placement>(request.placement));
  out.set_affinity(static_cast<v1::Affinity>(request.affinity));
  if (request.parent) *out.mutable_parent() = PackedOne(request.parent);
  *out.mutable_digests() = Packed(request.digests);
  out.mutable_sizes()->Add(request.sizes.begin(), request.sizes.end());
  for (const std::string& id : request.avoid) out.add_avoid(id);
}

Result<PutRequest> Read(const v1::RouteRequest& request) {
  const auto policy = ReadPolicy(request.placement(), request.affinity());
  KVTIER_TRY(policy);
  Result<std::vector<Digest>> digests = ReadDigests(request.digests());
  KVTIER_TRY(digests);
  const std::string& parent = request.parent();
  if (!parent.empty() && parent.size() != sizeof(Digest))
    return Fail(ErrorCode::kInvalidArgument, "the parent has {} bytes, not 16", parent.size());
  return PutRequest{policy->first,
                    policy->second,
                    parent.empty() ? Digest() : kvtier::Load<Digest>(parent.data()),
                    *std::move(digests),
                    {request.sizes().begin(), request.sizes().end()},
                    {request.avoid().begin(), request.avoid().end()}};
}

void Write(std::span<const Holding> holdings, v1::Holdings& out) {
  std::string& digests = *out.mutable_digests();
  std::string& tiers = *out.mutable_tiers();
  digests.resize(holdings.size() * sizeof(Digest));
  tiers.resize(holdings.size());
  for (size_t i = 0; i < holdings.size(); ++i) {
    std::memcpy(&digests[i * sizeof(Digest)], &holdings[i].digest, sizeof(Digest));
    tiers[i] = static_cast<char>(holdings[i].tiers);
  }
}

Result<std::vector<Holding>> Read(const v1::Holdings& holdings) {
  const std::string& tiers = holdings.tiers();
  if (holdings.digests().size() != tiers.size() * sizeof(Digest)) {
    return Fail(ErrorCode::kInvalidArgument, "{} bytes of digests do not go with {} of tiers",
                holdings.digests().size(), tiers.size());
  }
  std::vector<Holding> list(tiers.size());
  for (size_t i = 0; i < list.size(); ++i) {
    list[i] = {kvtier::Load<Digest>(&holdings.digests()[i * sizeof(Digest)]),
               static_cast<uint8_t>(tiers[i])};
  }
  return list;
}

Result<std::vector<Digest>> ReadDigests(std::string_view bytes) {
  std::vector<Digest> digests;
  if (Unpack(bytes, digests)) return digests;
  return Fail(ErrorCode::kInvalidArgument, "{} bytes are not digests of 16 each", bytes.size());
}

Result<std::pair<PutPlacement, PutAffinity>> ReadPolicy(int placement, int affinity) {
  if (!v1::Placement_IsValid(placement) || !v1::Affinity_IsValid(affinity)) {
    return Fail(ErrorCode::kInvalidArgument, "there is no placement {} with affinity {}", placement,
                affinity);
  }
  return std::pair(static_cast<PutPlacement>(placement), static_cast<PutAffinity>(affinity));
}

}  // namespace kvtier::cluster::rpc
