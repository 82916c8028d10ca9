#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/wire.h"
#include "kvtier/store.h"
#include "net/network.h"
#include "pool/reader.h"
#include "pool/stats_fields.h"
#include "tier/tier.h"

// What an attached store and the pool's owner say to each other. docs/sharing.md has the outline.
// Any change here, or to a struct that is sent, raises kProtocolVersion.

namespace kvtier::wire {

inline constexpr uint32_t kMagic = 0x4854564B;  // "KVTH"
inline constexpr uint16_t kProtocolVersion = 2;
inline constexpr size_t kMaxMessageBytes = 4 * kMiB;
inline constexpr size_t kMaxKeysPerMessage = 16384;

using KeyList = std::vector<std::string_view>;

/// Defines a message's Fields().
#define KVTIER_FIELDS(Type, ...) \
  inline auto Fields([[maybe_unused]] Type& m, Tag) { return std::tie(__VA_ARGS__); }

constexpr Status Last(Status, Tag) { return Status::kIoError; }
constexpr ErrorCode Last(ErrorCode, Tag) { return ErrorCode::kTimeout; }
constexpr Probe Last(Probe, Tag) { return Probe::kUseAll; }
constexpr ReadMode Last(ReadMode, Tag) { return ReadMode::kRanges; }
constexpr TierType Last(TierType, Tag) { return TierType::kS3; }
constexpr IoEngine Last(IoEngine, Tag) { return IoEngine::kThreads; }

KVTIER_FIELDS(Error, m.code, m.message)
KVTIER_FIELDS(Extent, m.offset, m.size)
KVTIER_FIELDS(Lineage, m.parent, m.chain)
KVTIER_FIELDS(TierLayout, m.type, m.size_bytes, m.descriptor_counts, m.page_cache,
              m.shares_through_cache, m.io_engine, m.queue_depth)

KVTIER_FIELDS(Peer, m.id, m.incarnation, m.address, m.rdma)
KVTIER_FIELDS(net::Directions, m.peers, m.blocks, m.has_spare)
KVTIER_FIELDS(net::DrainReport, m.copied, m.elsewhere, m.left)
KVTIER_FIELDS(net::TlsKeys, m.ca, m.cert, m.key, m.mutual, m.server_name)

// Opening a connection. Versions and Refusal are the same in every release.

/// The first message, so that nothing else is read by a release that would misread it.
struct Versions {
  uint32_t magic = kMagic;
  uint16_t protocol = kProtocolVersion;
  uint16_t format = kFormatVersion;
  bool operator==(const Versions&) const = default;
};
KVTIER_FIELDS(Versions, m.magic, m.protocol, m.format)

struct Refusal {
  Error error{};
};
KVTIER_FIELDS(Refusal, m.error)

/// A store's first connection is its anchor, which carries no calls, and gets a Welcome. Each later
/// one names the guest that it joins, and gets Done.
struct Hello {
  uint64_t guest = 0;
  std::string_view tenant;
  std::string_view token;
  std::string_view name_space;
};
KVTIER_FIELDS(Hello, m.guest, m.tenant, m.token, m.name_space)

/// A tier's directory. Containers may see it at different paths.
struct Folder {
  std::string path;
  uint64_t device = 0;
  uint64_t inode = 0;  ///< 0 if it cannot be reached.
};
KVTIER_FIELDS(Folder, m.path, m.device, m.inode)

/// What it takes to reach the cluster's other nodes, but for the token, which may change.
struct PeerAccess {
  std::optional<net::TlsKeys> tls;
  bool trusted_fabric = false;
  uint32_t streams = 1;
  uint32_t replicas = 1;
};
KVTIER_FIELDS(PeerAccess, m.tls, m.trusted_fabric, m.streams, m.replicas)

/// `tiers` SharedTier messages follow.
struct Welcome {
  uint64_t guest = 0;
  uint64_t memory_bytes = 0;
  uint64_t offer_bytes =
      0;  ///< The most that an Offer of several blocks may ask for. 0 bars Offers.
  bool strict = false;
  bool writes_behind = false;  ///< Whether an acknowledged put may not be durable yet.
  uint8_t tiers = 0;           ///< 0 for a guest that may use only its own buffers.
  std::optional<uint8_t> front_tier;
  std::vector<std::pair<std::string, std::string>> settings;
  std::vector<Folder> folders;
  std::optional<PeerAccess> peers;
};
KVTIER_FIELDS(Welcome, m.guest, m.memory_bytes, m.offer_bytes, m.strict, m.writes_behind, m.tiers,
              m.front_tier, m.settings, m.folders, m.peers)

struct SharedTier {
  TierLayout layout;
  uint8_t descriptors = 0;
};
KVTIER_FIELDS(SharedTier, m.layout, m.descriptors)

// Replies that several requests have.

struct Done {};
KVTIER_FIELDS(Done)

struct Outcomes {
  Statuses statuses;
  std::vector<uint64_t> write_ids;  ///< After a get.
};
KVTIER_FIELDS(Outcomes, m.statuses, m.write_ids)

struct Numbers {
  std::vector<uint64_t> values;
};
KVTIER_FIELDS(Numbers, m.values)

/// Answers Clear and Flush. Unasked, on the anchor, it is the last word of an owner that is
/// leaving.
struct Verdict {
  std::optional<Error> error;
  /// How many of this guest's flushes have reported a loss.
  uint64_t losses = 0;
};
KVTIER_FIELDS(Verdict, m.error, m.losses)

// Calls that move no blocks. `budget_ns` is how long the owner may take.

/// Gets Done.
struct Ping {};
KVTIER_FIELDS(Ping)

/// Gets Numbers, with the length of the run. The keys after these count as asked for, if it ends.
struct Lookup {
  KeyList keys;
  uint64_t keys_after = 0;
  uint64_t patience_ns = 0;  ///< For questions to shared tiers.
};
KVTIER_FIELDS(Lookup, m.keys, m.keys_after, m.patience_ns)

struct Find {
  KeyList keys;
  Probe probe = Probe::kPeek;
  uint64_t patience_ns = 0;
};
KVTIER_FIELDS(Find, m.keys, m.probe, m.patience_ns)

/// Gets Numbers, with each block's size or 0. It begins a Pin(), so a 0 counts as a miss.
struct Measure {
  KeyList keys;
  uint64_t patience_ns = 0;
};
KVTIER_FIELDS(Measure, m.keys, m.patience_ns)

struct Warm {
  KeyList keys;
};
KVTIER_FIELDS(Warm, m.keys)

struct Remove {
  KeyList keys;
  uint64_t budget_ns = 0;
};
KVTIER_FIELDS(Remove, m.keys, m.budget_ns)

struct Clear {
  uint64_t budget_ns = 0;
};
KVTIER_FIELDS(Clear, m.budget_ns)

/// A loss is reported until the client has seen it, since a reply can come too late.
struct Flush {
  uint64_t losses_seen = 0;
};
KVTIER_FIELDS(Flush, m.losses_seen)

/// Gets Stats.
struct GetStats {};
KVTIER_FIELDS(GetStats)

// A get that the client copies: Borrow, then Loans until every key is answered. The client answers
// each Loans that has a lease with a Return, and waits for no reply to it.

/// How much of a block is wanted, and where the last of it ends.
struct Want {
  uint64_t bytes = 0;
  uint64_t end = 0;
  uint64_t write_id = 0;
};
KVTIER_FIELDS(Want, m.bytes, m.end, m.write_id)

struct Borrow {
  KeyList keys;
  std::vector<Want> wants;
  ReadMode mode = ReadMode::kWhole;
  uint64_t budget_ns = 0;
};
KVTIER_FIELDS(Borrow, m.keys, m.wants, m.mode, m.budget_ns)

/// A Lease, less what only its tier needs. The first extent is apart, since most have no other.
struct Place {
  uint64_t size = 0;
  uint64_t write_id = 0;
  uint64_t header_at = 0;
  uint64_t sequence = 0;
  uint32_t header_bytes = 0;
  uint8_t volume = 0;
  bool seen = false;
  Extent first;
  std::vector<Extent> rest;
};
KVTIER_FIELDS(Place, m.size, m.write_id, m.header_at, m.sequence, m.header_bytes, m.volume, m.seen,
              m.first, m.rest)

Place PlaceOf(const Lease& lease);
void FillIn(Lease& lease, const Place& place);

/// kOk with no place means that it is to be asked for with BufferedGet.
struct LentBlock {
  uint32_t index = 0;
  Status status = Status::kMiss;
  uint8_t tier = 0;
  std::optional<Place> place;
};
KVTIER_FIELDS(LentBlock, m.index, m.status, m.tier, m.place)

struct Loans {
  uint64_t generation = 0;
  bool shared = false;  ///< See ReadOp.
  std::vector<LentBlock> blocks;
};
KVTIER_FIELDS(Loans, m.generation, m.shared, m.blocks)

/// A block that is neither kOk nor kTimeout will be asked for again with BufferedGet. So the owner
/// condemns a block only on its own reading.
struct Return {
  Statuses statuses;                   ///< For each lease.
  std::vector<uint64_t> device_reads;  ///< For each tier.
  std::vector<uint64_t> read_ns;       ///< How long each of the first tiers took, or 0.
};
KVTIER_FIELDS(Return, m.statuses, m.device_reads, m.read_ns)

// A get that the client makes of peers: Locate, and Whereabouts. If that names any, the client
// sends Fetched, and waits for no reply. What it did not get, it asks for with BufferedGet.

struct Locate {
  KeyList keys;
  ReadMode mode = ReadMode::kWhole;
  uint64_t patience_ns = 0;
};
KVTIER_FIELDS(Locate, m.keys, m.mode, m.patience_ns)

struct Whereabouts {
  uint64_t generation = 0;
  std::string token;
  net::Directions directions;
};
KVTIER_FIELDS(Whereabouts, m.generation, m.token, m.directions)

struct Fetched {
  std::vector<uint64_t> sizes;  ///< For each key: of the block, or 0 if it was not read.
  uint64_t bytes = 0;
  std::vector<uint16_t> silent;  ///< Peers, by index.
};
KVTIER_FIELDS(Fetched, m.sizes, m.bytes, m.silent)

// A put that the client copies: Offer, Rooms, Publish, and Outcomes with one status for all that
// was not refused.

struct Offer {
  KeyList keys;
  std::vector<uint64_t> sizes;
  Lineage lineage;
  uint8_t tier = 0;
  uint64_t budget_ns = 0;
};
KVTIER_FIELDS(Offer, m.keys, m.sizes, m.lineage, m.tier, m.budget_ns)

/// Without a place, the block is stored already, or is refused and may try BufferedPut.
struct Room {
  bool refused = false;
  std::optional<Place> place;
};
KVTIER_FIELDS(Room, m.refused, m.place)

struct Rooms {
  uint64_t generation = 0;
  std::vector<Room> rooms;
  /// For refused blocks that the client is to send to peers. Their write ids count up with their
  /// indices.
  net::Directions directions;
  std::string token;
  uint64_t first_write_id = 0;
};
KVTIER_FIELDS(Rooms, m.generation, m.rooms, m.directions, m.token, m.first_write_id)

struct Publish {
  bool written = false;  ///< Every place has its block and header.
  uint64_t write_ns = 0;
  std::vector<uint32_t> sent;  ///< The blocks that peers have taken, by index.
  std::vector<uint16_t> silent;
};
KVTIER_FIELDS(Publish, m.written, m.write_ns, m.sent, m.silent)

// Gets and puts that the owner carries out, with blocks end to end in the connection's own buffer.

/// Replaces the buffer. Gets Done with its descriptor, or Refusal. 0 only drops it, and gets
/// nothing.
struct NewBuffer {
  uint64_t bytes = 0;
};
KVTIER_FIELDS(NewBuffer, m.bytes)

struct BufferedGet {
  KeyList keys;
  std::vector<std::vector<Extent>> ranges;
  std::vector<uint64_t> write_ids;
  ReadMode mode = ReadMode::kWhole;
  uint64_t at = 0;
  uint64_t budget_ns = 0;
};
KVTIER_FIELDS(BufferedGet, m.keys, m.ranges, m.write_ids, m.mode, m.at, m.budget_ns)

struct BufferedPut {
  KeyList keys;
  std::vector<uint64_t> sizes;
  Lineage lineage;
  uint64_t at = 0;
  uint64_t budget_ns = 0;
};
KVTIER_FIELDS(BufferedPut, m.keys, m.sizes, m.lineage, m.at, m.budget_ns)

// Views and reservations in the front tier. View and Reserve get Holds, which the client confirms
// with Done. From then on they are the guest's, and any of its connections may end them.

struct View {
  KeyList keys;
};
KVTIER_FIELDS(View, m.keys)

struct Reserve {
  KeyList keys;
  std::vector<uint64_t> sizes;
  Lineage lineage;
};
KVTIER_FIELDS(Reserve, m.keys, m.sizes, m.lineage)

struct Held {
  uint64_t number = 0;  ///< 0 if the block cannot be lent in place.
  Extent extent;
  bool corrupt = false;
};
KVTIER_FIELDS(Held, m.number, m.extent, m.corrupt)

struct Holds {
  std::vector<Held> holds;
};
KVTIER_FIELDS(Holds, m.holds)

struct Commit {
  std::vector<uint64_t> numbers;
  uint64_t budget_ns = 0;
};
KVTIER_FIELDS(Commit, m.numbers, m.budget_ns)

/// Gets no reply.
struct Drop {
  std::vector<uint64_t> numbers;
};
KVTIER_FIELDS(Drop, m.numbers)

// The `kvtier` command sends a Command in place of a Hello, and gets a Report or a Refusal.

struct Command {
  enum class Verb : uint8_t {
    kDescribe,
    kCensus,
    kStats,  ///< Gets Stats in place of a Report.
    kClear,
    kDisable,
    kEnable,
    kDrain,
    kCancelDrain,
    kBypassOn,
    kBypassOff
  };
  Verb verb = Verb::kDescribe;
  uint64_t budget_ns = 0;
  std::string tier{};
  std::vector<uint64_t> scope_ids{};
};
constexpr Command::Verb Last(Command::Verb, Tag) { return Command::Verb::kBypassOff; }
KVTIER_FIELDS(Command, m.verb, m.budget_ns, m.tier, m.scope_ids)

struct TierState {
  std::string name;
  std::string state;
  std::string reason;
  std::string access;
};
KVTIER_FIELDS(TierState, m.name, m.state, m.reason, m.access)

/// `namespaces` NamespaceUse messages follow.
struct Report {
  std::optional<Error> error;
  uint64_t pid = 0;
  bool bypassed = false;
  std::vector<TierState> tiers;
  Welcome config;  ///< Only what a client compares its own with.
  uint64_t namespaces = 0;
  net::DrainReport drained{};
};
KVTIER_FIELDS(Report, m.error, m.pid, m.bypassed, m.tiers, m.config, m.namespaces, m.drained)

struct CallCounts {
  uint64_t lookup_keys = 0;
  uint64_t lookup_hits = 0;
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t puts = 0;
};
KVTIER_FIELDS(CallCounts, m.lookup_keys, m.lookup_hits, m.hits, m.misses, m.puts)

struct TierUse {
  std::string name;
  uint64_t blocks = 0;
  uint64_t bytes = 0;
};
KVTIER_FIELDS(TierUse, m.name, m.blocks, m.bytes)

struct NamespaceUse {
  uint64_t scope_id = 0;
  std::string tenant;
  std::string name_space;           ///< Empty if no record of it could be read.
  std::optional<CallCounts> calls;  ///< If it has been opened under this owner.
  std::vector<TierUse> tiers;
};
KVTIER_FIELDS(NamespaceUse, m.scope_id, m.tenant, m.name_space, m.calls, m.tiers)

#undef KVTIER_FIELDS

/// A message's type is its index here.
using Messages = std::variant<Versions, Refusal, Hello, Welcome, SharedTier, Done, Outcomes,
                              Numbers, Verdict, Stats, Ping, Lookup, Find, Measure, Warm, Remove,
                              Clear, Flush, GetStats, Borrow, Loans, Return, Offer, Rooms, Publish,
                              NewBuffer, BufferedGet, BufferedPut, View, Reserve, Holds, Commit,
                              Drop, Command, Report, NamespaceUse, Locate, Whereabouts, Fetched>;

template <typename Message, size_t kIndex = 0>
constexpr uint8_t TypeOf() {
  if constexpr (std::is_same_v<Message, std::variant_alternative_t<kIndex, Messages>>) {
    return kIndex;
  } else {
    return TypeOf<Message, kIndex + 1>();
  }
}

/// Somewhat less than the time left, so that the owner's answer comes before the client gives up.
uint64_t BudgetFor(Deadline deadline);
Deadline DeadlineIn(uint64_t budget_ns);

}  // namespace kvtier::wire
