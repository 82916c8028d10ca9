#pragma once

#include <span>
#include <string_view>

#include "cluster/coordinator.h"

// What the master refuses with kInvalidArgument.

namespace kvtier::cluster {

Result<> CheckId(std::string_view id);
/// A node needs an address that can be dialled. An engine's is any text.
Result<> CheckPeer(const Peer& peer, bool stores);
Result<> CheckProfile(const Profile& profile, bool stores);
Result<> CheckLoad(const Load& load);
Result<> CheckCount(size_t blocks, size_t limit = kMaxBlocksPerCall);
Result<> CheckHoldings(std::span<const Holding> holdings);
Result<> CheckPut(const PutRequest& request);
Result<> CheckRouterKeys(std::span<const std::string_view> keys, size_t limit = kMaxBlocksPerCall);

}  // namespace kvtier::cluster
