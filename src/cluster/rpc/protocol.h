#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <string_view>

#include "cluster/coordinator.h"
#include "kvtier/cluster/v1/master.pb.h"

// What the two ends of a call share. Read() fails with kInvalidArgument.

namespace kvtier::cluster::rpc {

/// A master speaks every version from the oldest on, so masters are upgraded before nodes.
inline constexpr uint32_t kOldestVersion = 1;
inline constexpr uint32_t kVersion = 1;
inline constexpr char kVersionKey[] = "kvtier-version";
inline constexpr char kTokenKey[] = "kvtier-token-bin";
inline constexpr std::string_view kMasterService = "/kvtier.cluster.v1.Master/";
inline constexpr std::string_view kRouterService = "/kvtier.cluster.v1.Router/";

/// Sends gRPC's own complaints to our log, which limits their rate.
void AdoptGrpcLog();

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);
bool Parse(const grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);

grpc::Status StatusOf(const Error& error);
ErrorCode CodeOf(const grpc::Status& status);

void Write(const Peer& peer, v1::Peer& out);
void Write(const Profile& profile, v1::Profile& out);
void Write(const Load& load, v1::Load& out);
void Write(const LogPlace& place, v1::LogPlace& out);
void Write(const Generations& generations, v1::Generations& out);
void Write(const Removal& removal, v1::Removal& out);
void Write(const Receipt& receipt, v1::Receipt& out);
void Write(const PutRequest& request, v1::RouteRequest& out);
void Write(std::span<const Holding> holdings, v1::Holdings& out);

Peer Read(const v1::Peer& peer);
Profile Read(const v1::Profile& profile);
Load Read(const v1::Load& load);
LogPlace Read(const v1::LogPlace& place);
Generations Read(const v1::Generations& generations);
Result<Removal> Read(const v1::Removal& removal);
Result<Receipt> Read(const v1::Receipt& receipt);
Result<PutRequest> Read(const v1::RouteRequest& request);
Result<std::vector<Holding>> Read(const v1::Holdings& holdings);
Result<std::vector<Digest>> ReadDigests(std::string_view bytes);
Result<std::pair<PutPlacement, PutAffinity>> ReadPolicy(int placement, int affinity);

}  // namespace kvtier::cluster::rpc
