#include "cluster/master/checks.h"

#include <algorithm>

#include "base/address.h"
#include "base/error.h"
#include "kvtier/store.h"

namespace kvtier::cluster {
namespace {

constexpr size_t kMaxTextBytes = 512;
constexpr size_t kMaxProfileTags = 32;
constexpr size_t kMaxMetricsBytes = 1 << 20;
constexpr uint64_t kMaxCapacityBytes = uint64_t{1} << 62;
constexpr ErrorCode kBadRequest = ErrorCode::kInvalidArgument;

/// It is printed in tables and logs.
Result<> CheckText(std::string_view text, std::string_view what) {
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
  if (text.size() <= kMaxTextBytes && std::ranges::none_of(text, is_control)) return {};
  return Fail(kBadRequest, "{} has up to {} bytes, and no control characters", what, kMaxTextBytes);
}

}  // namespace

Result<> CheckId(std::string_view id) {
  if (id.empty()) return Fail(kBadRequest, "the id is empty");
  return CheckText(id, "an id");
}

Result<> CheckPeer(const Peer& peer, bool stores) {
  KVTIER_TRY(CheckId(peer.id));
  KVTIER_TRY(CheckText(peer.address, "an address"));
  if (stores && !HostPort::Parse(peer.address))
    return Fail(kBadRequest, "the address of {} is \"{}\", not HOST:PORT", peer.id, peer.address);
  return {};
}

Result<> CheckProfile(const Profile& profile, bool stores) {
  KVTIER_TRY(CheckPeer(profile.peer, stores));
  if (profile.tags.size() > kMaxProfileTags) {
    return Fail(kBadRequest, "there are {} tags, but the limit is {}", profile.tags.size(),
                kMaxProfileTags);
  }
  for (const auto& [name, value] : profile.tags) {
    KVTIER_TRY(CheckText(name, "a tag's name"));
    KVTIER_TRY(CheckText(value, "a tag's value"));
  }
  return {};
}

Result<> CheckLoad(const Load& load) {
  if (std::max(load.capacity_bytes, load.used_bytes) > kMaxCapacityBytes)
    return Fail(kBadRequest, "a node holds at most {} bytes", kMaxCapacityBytes);
  if (load.metrics.size() <= kMaxMetricsBytes) return {};
  return Fail(kBadRequest, "the metrics have {} bytes, but the limit is {}", load.metrics.size(),
              kMaxMetricsBytes);
}

Result<> CheckCount(size_t blocks, size_t limit) {
  if (blocks <= limit) return {};
  return Fail(kBadRequest, "the call names {} blocks, but the limit is {}", blocks, limit);
}

Result<> CheckHoldings(std::span<const Holding> holdings) {
  KVTIER_TRY(CheckCount(holdings.size()));
  for (const Holding& holding : holdings) {
    if (holding.tiers > (kInGpu | kInMemory | kOnDisk))
      return Fail(kBadRequest, "{} is not a set of tiers", holding.tiers);
  }
  return {};
}

Result<> CheckPut(const PutRequest& request) {
  KVTIER_TRY(CheckCount(request.digests.size()));
  if (request.sizes.size() != request.digests.size()) {
    return Fail(kBadRequest, "there are {} digests, but {} sizes", request.digests.size(),
                request.sizes.size());
  }
  if (std::ranges::any_of(request.sizes, [](uint64_t size) { return size > kMaxBlockBytes; }))
    return Fail(kBadRequest, "a block has at most {} bytes", kMaxBlockBytes);
  return {};
}

Result<> CheckRouterKeys(std::span<const std::string_view> keys, size_t limit) {
  KVTIER_TRY(CheckCount(keys.size(), limit));
  for (const std::string_view key : keys) {
    if (key.size() > kMaxKeyBytes)
      return Fail(kBadRequest, "a key has {} bytes, but the limit is {}", key.size(), kMaxKeyBytes);
  }
  return {};
}

}  // namespace kvtier::cluster
