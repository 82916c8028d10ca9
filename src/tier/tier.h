#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/clock.h"
#include "block/identity.h"
#include "block/pieces.h"
#include "block/record.h"
#include "device/device.h"
#include "kvtier/stats.h"
#include "kvtier/status.h"
#include "policy/eviction_policy.h"
#include "tier/location.h"
#include "tier/outlet.h"

namespace kvtier {

class Gpu;
class Journal;

/// A pin on one block, or on room for one. Until it is released, nothing reuses that space.
struct Lease {
  Slot slot = kNoSlot;
  bool lent = false;  ///< See Tier::Lend().
  uint64_t size = 0;
  uint64_t write_id = 0;
  Digest parent;  ///< From Pin() on a persistent tier, if it knows.
  Location location;

  explicit operator bool() const { return slot != kNoSlot; }
};

struct ReadOp {
  Lease lease;
  BlockInfo block;
  /// Where the bytes go, and the GPU whose memory that is. The ops of one batch have the same.
  Pieces into;
  Gpu* gpu = nullptr;
  /// Read and verify only the chunks that `into` touches.
  bool ranged = false;
  /// Other processes are likely to read it too, so a drive's bytes go through the page cache.
  bool shared = false;
  /// For a persistent tier: a second place for the whole block, and the header that it read.
  Pieces mirror;
  RecordHeader header;
  /// kRejected if the GPU failed, which says nothing against the block.
  Status status = Status::kMiss;
};

/// How far a WriteOp has come.
enum class WriteState : uint8_t {
  kWaiting,  ///< Not tried, or stuck behind one that found no room. Try again.
  kReserved,
  kWritten,
  kStored,
  kExists,  ///< The tier has the key already, and the lease is on that block.
  kBusy,    ///< There is no room until other calls finish. Try again.
  kTail,    ///< The earlier blocks of its chain fill the tier, and are worth more.
  kNoRoom,
  kTimeout,
  kFailed,
  kCancelled,  ///< A copy whose source was removed meanwhile.
};

struct WriteOp {
  /// A copy from another tier needs only `size` and `write_id`.
  BlockInfo block;
  Digest digest;
  Digest parent;
  ScopeStamp stamp;
  uint32_t header_bytes = 0;
  /// For Reserve(): one run of memory or nothing.
  bool contiguous = false;
  /// Whether `header` came with the block from another tier. If not, Write() makes it.
  bool sealed = false;
  WriteState state = WriteState::kWaiting;
  /// Empty if the bytes are already in the reserved memory.
  Pieces from;
  /// The GPU whose memory `from` is. The ops of one batch have the same.
  Gpu* gpu = nullptr;
  RecordHeader header;
  Lease lease;
  /// For a copy, the lease on the original.
  const Lease* source = nullptr;
};

enum class Probe : uint8_t {
  kPeek,    ///< Look for blocks not found yet, and leave their recency alone.
  kUse,     ///< A lookup: look for blocks not found yet, count each as used, and give it grace.
  kUseAll,  ///< Look for every block, and count each as used.
};

/// Sets `found` for each block that some tier of this host has.
using Finder = std::function<void(std::span<const Digest> digests, std::span<uint8_t> found)>;

enum class SyncScope : uint8_t {
  kWrites,  ///< Leaves out the devices with no new blocks, so that a dead one fails only once.
  kEverything,
};

/// What another process needs, besides descriptors, to move the bytes of a tier's leases itself.
struct TierLayout {
  TierType type = TierType::kMemory;
  uint64_t size_bytes = 0;  ///< Of a tier in memory.
  /// For each volume. A tier in memory has one more descriptor, for its headers.
  std::vector<uint8_t> descriptor_counts;
  // See DiskPath.
  bool page_cache = false;
  bool shares_through_cache = false;
  IoEngine io_engine = IoEngine::kAuto;
  uint32_t queue_depth = 0;
};

/// What one scope has in a tier.
struct ScopeUse {
  void Add(ScopeStamp its_stamp, Digest digest, uint64_t size) {
    *this = {its_stamp, digest, blocks + 1, bytes + size};
  }

  ScopeStamp stamp;
  Digest sample;  ///< One of its blocks.
  uint64_t blocks = 0;
  uint64_t bytes = 0;
};

/// One level of the cache. Thread-safe, and every method works on a batch.
/// A read is Pin, Read, Release. A write is Reserve, Write, Commit, Release.
class Tier {
 public:
  Tier() = default;
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  virtual ~Tier() = default;

  /// A tier that is not persistent is memory that this process has mapped.
  [[nodiscard]] virtual bool persistent() const = 0;
  /// Where that memory is, if it is not host memory.
  [[nodiscard]] virtual Gpu* gpu() const = 0;
  /// False while none of its devices works.
  [[nodiscard]] virtual bool usable() const = 0;
  /// Whether it has yet to be opened. Then it is offered nothing.
  [[nodiscard]] virtual bool skipped() const { return false; }
  /// While it is disabled it finds nothing and has no room. Removals still reach it, and leases
  /// that it gave before still work.
  virtual void SetDisabled(bool disabled) = 0;
  [[nodiscard]] virtual bool disabled() const = 0;
  /// Waits until blocks from earlier runs are all known. False if the deadline comes first.
  virtual bool AwaitRecovery(Deadline deadline) = 0;

  /// Says that these will be looked for in a moment. It takes no lock.
  virtual void Anticipate(std::span<const Digest> digests) = 0;
  /// Sets `found` for each block that is here.
  virtual void Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe) = 0;
  /// Replaces each 0 in `sizes` with the block's size, if it is here, and counts it as used.
  virtual void Measure(std::span<const Digest> digests, std::span<uint64_t> sizes) = 0;
  /// Fills in a lease for each block that is here, and counts it as used.
  virtual void Pin(std::span<const Digest> digests, std::span<Lease* const> leases) = 0;
  /// The same for a copy to another tier, which is no use of the block, and no hit or miss.
  virtual void PinQuietly(std::span<const Digest> digests, std::span<Lease* const> leases) = 0;
  /// Verifies and copies pinned blocks. One that is damaged is dropped from the tier.
  virtual void Read(std::span<ReadOp* const> ops, Deadline deadline) = 0;
  /// Empties each lease. Room that was never committed becomes free.
  virtual void Release(std::span<Lease* const> leases) = 0;

  /// Looks for some of the parents that its blocks lack, so that the children of those which are
  /// lost are evicted first. It holds no lock while it calls `find`.
  virtual void FindOrphans(const Finder& /*find*/) {}
  /// Makes room, evicting as needed, and never waits for other calls. Takes kWaiting ops, in chain
  /// order.
  virtual void Reserve(std::span<WriteOp* const> ops) = 0;
  /// Takes the kReserved ops to kWritten, kTimeout or kFailed.
  virtual void Write(std::span<WriteOp* const> ops, Deadline deadline) = 0;
  /// Takes the kWritten ops to kStored, or to kExists where another writer came first.
  virtual void Commit(std::span<WriteOp* const> ops) = 0;

  /// While the outlet is open, Reserve() evicts nothing. It makes the victims depart, and their
  /// room is kBusy until they have. The outlet must outlive its use.
  virtual void SpillTo(Outlet* outlet) = 0;
  /// The next blocks that are departing, which can still be read. One thread at a time may call it.
  virtual std::vector<Departure> TakeDepartures(uint64_t max_bytes) = 0;
  /// Evicts them, whether or not another tier took them.
  virtual void EndDepartures(std::span<const Departure> blocks) = 0;

  /// From now on, notes there each block that enters or leaves the index. Null ends that.
  virtual void ReportTo(Journal* journal) = 0;
  /// Adds some of the blocks, from `next` on, and says where to go on: kNoSlot at the end. A walk
  /// starts from kNoSlot too, and meets each block that is here throughout.
  virtual Slot Scan(Slot next, std::vector<Departure>& blocks) = 0;

  /// Takes blocks out of the index, and fills in a lease for each that was there.
  virtual void Unlist(std::span<const Digest> digests, std::span<Lease* const> leases) = 0;
  /// Sets to kCancelled each copy whose source, a block of this tier, has left the index.
  virtual void CancelStaleCopies(std::span<WriteOp* const> copies) = 0;
  /// Makes the records of unlisted blocks unreadable. Sync() makes that durable.
  virtual Result<> Destroy(std::span<Lease* const> leases, Deadline deadline) = 0;
  /// Notes that these were removed, here or not, for a rebuild. Sync() makes that durable.
  virtual void Bury(std::span<const Digest> digests) = 0;
  /// Frees the blocks of a generation that has been cleared.
  virtual void DropScope(ScopeStamp stamp) = 0;
  /// Makes what has happened so far durable. Blocks that a failed sync may have lost are dropped.
  virtual Result<> Sync(SyncScope scope, Deadline deadline) = 0;
  /// How many of its devices are not answering.
  [[nodiscard]] virtual size_t stalled_devices() const = 0;
  /// How often a sync has shown that committed bytes did not reach a device.
  [[nodiscard]] virtual uint64_t lost_syncs() const = 0;

  /// For a tier in memory: the bytes and the header behind a lease.
  virtual void Map(const Lease& lease, std::vector<Piece>& pieces) const = 0;
  [[nodiscard]] virtual std::span<const std::byte> HeaderOf(const Lease& lease) const = 0;
  /// Notes that a lease is in a user's hands, so that writers do not wait for its release.
  virtual void Lend(Lease& lease) = 0;

  /// For a TierPort. Adds descriptors, which stay the tier's; none if it cannot be shared.
  virtual TierLayout Share(std::vector<int>& descriptors) const = 0;
  /// Counts the hits that a TierPort had on pinned blocks.
  virtual void CountHits(std::span<Lease* const> leases, uint64_t bytes, uint64_t device_reads) = 0;
  /// Counts the time that a TierPort took over a batch.
  virtual void CountPortTime(IoKind kind, uint64_t nanoseconds) = 0;

  /// It walks the whole index, a slice at a time.
  [[nodiscard]] virtual std::vector<ScopeUse> Census() = 0;
  /// One for each tenant, without the name.
  [[nodiscard]] virtual std::vector<TenantTierStats> TenantStats() = 0;
  [[nodiscard]] virtual TierStats Stats() = 0;
};

/// Pointers to each element, or to one member of each, which is how tiers take their batches.
template <typename Items, typename Project = std::identity>
auto PointersTo(Items& items, Project project = {}) {
  std::vector<decltype(&std::invoke(project, *std::begin(items)))> pointers;
  pointers.reserve(std::size(items));
  for (auto& item : items) pointers.push_back(&std::invoke(project, item));
  return pointers;
}

/// Releases a batch of leases when it goes out of scope. They must outlive it.
class Leases {
 public:
  Leases(Tier& tier, std::vector<Lease*> leases) : tier_(tier), leases_(std::move(leases)) {}
  Leases(const Leases&) = delete;
  Leases& operator=(const Leases&) = delete;
  ~Leases() { tier_.Release(leases_); }

  [[nodiscard]] std::span<Lease* const> all() const { return leases_; }

 private:
  Tier& tier_;
  std::vector<Lease*> leases_;
};

}  // namespace kvtier
