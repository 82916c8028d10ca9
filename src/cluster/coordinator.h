#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvtier/config.h"
#include "net/credentials.h"
#include "pool/peer.h"
#include "pool/removal_log.h"

// What a node asks of the master. The published .proto carries these over gRPC.

namespace kvtier::cluster {

/// The kinds of tier in which a node has a block, as bits. None means that it has gone.
enum TierBit : uint8_t { kInGpu = 1, kInMemory = 2, kOnDisk = 4 };

/// A node's present state for one block. It replaces the last, so a repeat does no harm.
struct Holding {
  Digest digest;
  uint8_t tiers = 0;
};

/// No call names more blocks than this, and no part of a resync.
inline constexpr size_t kMaxBlocksPerCall = 65536;

struct Load {
  /// Payload that it can hold, and holds, with a block that is in several tiers counted once.
  uint64_t capacity_bytes = 0;
  uint64_t used_bytes = 0;
  bool draining = false;  ///< It is read from, and gets no blocks.
  /// Its Stats as JSON, which the master only keeps. Empty leaves the last.
  std::string metrics;
};

struct Profile {
  Peer peer;
  std::map<std::string, std::string> tags;
  bool storage_only = false;
};

struct Terms {
  /// Set if the join was refused: the other incarnation that has this id, and has not expired.
  std::optional<Peer> holder;
  std::chrono::milliseconds heartbeat{};
  /// For nodes whose configs do not say.
  PutPlacement placement = PutPlacement::kMostAvailable;
  PutAffinity affinity = PutAffinity::kLocal;
};

/// A place in the master's log of removals. A log that was lost starts again with another epoch.
struct LogPlace {
  uint64_t epoch = 0;
  uint64_t number = 0;  ///< From 1.

  auto operator<=>(const LogPlace&) const = default;
};

struct Receipt {
  enum class Standing : uint8_t {
    kInStep,
    kGap,      ///< The changes were not applied, and it must resync.
    kUnknown,  ///< It must join.
  };
  Standing standing = Standing::kInStep;
  uint64_t nodes = 0;
  uint64_t generations_hash = 0;  ///< HashOf() the master's.
  LogPlace last_removal;          ///< Its number is 0 while the log is empty.
};

/// The same for equal maps.
inline uint64_t HashOf(const Generations& generations) {
  uint64_t hash = 0;
  for (const auto& [id, generation] : generations) hash ^= ScopeStamp{id, generation}.Salt().low;
  return hash;
}

/// Where some blocks are.
struct Locations {
  static constexpr size_t kMaxReplicas = 3;
  static constexpr uint16_t kNone = UINT16_MAX;

  std::vector<Peer> peers;
  /// For each block, indices in `peers` and then kNone. Faster tiers come first, and equals in an
  /// order that is the same throughout a call and differs between readers.
  std::vector<std::array<uint16_t, kMaxReplicas>> blocks;
};

struct PutRequest {
  PutPlacement placement = PutPlacement::kMostAvailable;
  PutAffinity affinity = PutAffinity::kLocal;
  Digest parent;  ///< Of the first block, if it has one.
  std::vector<Digest> digests;
  std::vector<uint64_t> sizes;
  std::vector<std::string> avoid;  ///< Ids of nodes that the requester cannot reach.
};

struct PutRoutes {
  std::vector<Peer> peers;
  /// For each block, an index in `peers`, or Locations::kNone if it stays with the requester.
  std::vector<uint16_t> blocks;
  /// Under kLocal: no other node would be chosen, so the requester need not ask for a while.
  bool settled = false;
};

struct Removal {
  LogPlace place;
  ScopeStamp stamp;
  std::vector<Digest> digests;
};

struct Backlog {
  /// The oldest first. There may be more after them.
  std::vector<Removal> removals;
  /// Scope ids with removals that were wanted, and that the log has since dropped.
  std::vector<uint64_t> forgotten;
};

struct NodeRecord {
  Profile profile;
  Load load;
  uint64_t blocks = 0;
  std::chrono::milliseconds silent_for{};
};

/// The master, here or across the network. Thread-safe. A call fails with kUnavailable or kTimeout
/// if no master can serve it, and with kConfig if the token or the version is refused.
class Coordinator {
 public:
  /// Gives the next part of a resync, or nothing at its end. A later part overrides an earlier one.
  using Parts = std::function<std::optional<std::vector<Holding>>()>;

  Coordinator() = default;
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  virtual ~Coordinator() = default;

  /// With `displace`, it takes the id from another incarnation, whose blocks are forgotten. The
  /// node's reports are then kGap until it has resynced.
  virtual Result<Terms> Join(const Profile& profile, const Load& load, bool displace,
                             Deadline deadline) = 0;
  /// Replaces all that is known of the node's blocks. Each part counts as a heartbeat, and is
  /// visible as it arrives. The next report is number `sequence` + 1.
  virtual Result<Receipt> Resync(const Peer& self, uint64_t sequence, const Parts& parts,
                                 Deadline deadline) = 0;
  /// A heartbeat. With changes, `sequence` is one more than before; without, it is the last one.
  /// A repeat of the last is kInStep, since its reply may have been lost.
  virtual Result<Receipt> Report(const Peer& self, uint64_t sequence,
                                 std::span<const Holding> changes, const Load& load,
                                 Deadline deadline) = 0;
  virtual Result<> Leave(const Peer& self, Deadline deadline) = 0;

  /// Leaves out `self`.
  virtual Result<Locations> Locate(const Peer& self, std::span<const Digest> digests,
                                   Deadline deadline) = 0;
  /// Unless the affinity is kLocal, a block that some node has already is routed there.
  virtual Result<PutRoutes> RoutePut(const Peer& self, const PutRequest& request,
                                     Deadline deadline) = 0;
  /// Up to `count` nodes other than `self` that are each to get all of the blocks. It passes over
  /// those that have the first block, and prefers those that have its parent.
  virtual Result<std::vector<Peer>> RouteCopies(const Peer& self, const PutRequest& request,
                                                uint32_t count, Deadline deadline) = 0;
  virtual Result<std::vector<NodeRecord>> ListNodes(bool with_metrics, Deadline deadline) = 0;

  /// Keeps the higher of each, and returns them all.
  virtual Result<Generations> MergeGenerations(const Generations& own, Deadline deadline) = 0;
  /// Keeps a removal for the nodes that are away. The log is bounded.
  virtual Result<LogPlace> PostRemoval(ScopeStamp stamp, std::span<const Digest> digests,
                                       Deadline deadline) = 0;
  /// Those after `seen`; all of them if it is of another epoch.
  virtual Result<Backlog> ListRemovals(LogPlace seen, Deadline deadline) = 0;

  /// The master that last answered, or else the one that is tried next.
  [[nodiscard]] virtual std::string address() const = 0;
};

/// Speaks to one of `masters` at a time, and moves on when it fails. It connects in the background.
/// Fails with kConfig, naming the missing packages, in a build without gRPC.
Result<std::unique_ptr<Coordinator>> DialMasters(const std::vector<std::string>& masters,
                                                 const net::Credentials& credentials);

}  // namespace kvtier::cluster
