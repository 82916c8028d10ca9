#include "tier/shared/object_tier.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "tier/inventory.h"
#include "tier/shared/publish.h"

namespace kvtier {
namespace {

constexpr size_t kErasedPerStep = 4096;
constexpr size_t kCutEndsKept = 64;

uint32_t ParallelismOf(const TierConfig& config) {
  const uint32_t usual = config.type == TierType::kS3      ? 64
                         : config.type == TierType::kOntap ? 8
                                                           : 16;
  return config.parallelism.value_or(usual);
}

uint64_t RoomFor(const WriteOp* op) {
  return RoundUp(op->block.size + op->header_bytes, kPageBytes);
}

/// Whether each block's object is there, as far as the store says by the deadline.
Result<> StatAll(Gateway& gateway, Lane lane, std::span<const BlockId> blocks,
                 std::span<Found> objects, Deadline deadline) {
  return gateway.Run(lane, blocks.size(), deadline, [=](size_t i, Errand& errand) {
    std::string name;
    if (!errand.WithCaller([&] { name = NameOf(blocks[i]); })) return Result<>();
    return errand.store().Stat(name, errand.deadline()).map([&](const Found& object) {
      errand.WithCaller([&] { objects[i] = object; });
    });
  });
}

}  // namespace

ObjectTier::ObjectTier(ObjectTierOptions options)
    : config_(std::move(options.config)),
      asks_(options.asks),
      gateway_(config_.name, std::move(options.store), ParallelismOf(config_), options.breaker,
               options.stall, std::move(options.clock)),
      index_(options.policy, SharesOf(config_, options.quotas), std::move(options.grace)),
      janitor_(config_, gateway_, index_),
      board_(gateway_, options.poll) {}

void ObjectTier::Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe) {
  if (serving()) index_.Find(digests, found, probe);
}

void ObjectTier::Inquire(ScopeStamp stamp, std::span<const Digest> digests,
                         std::span<uint8_t> found, Deadline deadline) {
  const TimePoint asked = Now();
  std::vector<size_t> places;
  std::vector<BlockId> blocks;
  for (size_t i = 0; i < digests.size(); ++i) {
    if (found[i] != 0 || index_.DoubtOf(digests[i]) == Doubt::kDamaged) continue;
    places.push_back(i);
    blocks.push_back({digests[i], stamp});
  }
  std::vector<Found> objects(blocks.size());
  (void)StatAll(gateway_, Lane::kQuestions, blocks, objects, deadline);
  std::vector<Sighting> sightings;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (!objects[i]) continue;
    found[places[i]] = 1;
    sightings.push_back({blocks[i], objects[i]->size, objects[i]->modified_ns});
  }
  index_.Add(sightings, asked, false);
}

void ObjectTier::Fetch(std::span<FetchOp* const> ops, Deadline deadline, const Opened& opened) {
  std::vector<FetchOp*> asked;
  std::vector<Digest> used;
  for (FetchOp* op : ops) {
    const bool counted = op->block.scope != nullptr;
    if (asks() || (serving() && (!counted || index_.Get(op->id.digest) ||
                                 index_.DoubtOf(op->id.digest) >= Doubt::kDamaged))) {
      asked.push_back(op);
    }
  }
  {
    const auto batch = counters_.Reading(asked.size());
    FetchBlocks(gateway_, index_, asked, deadline, opened);
  }
  uint64_t corrupt = 0;
  for (const FetchOp* op : ops) {
    corrupt += op->status == Status::kCorrupt ? 1 : 0;
    if (op->block.scope == nullptr || (op->status == Status::kMiss && op->lease.size > 0)) continue;
    (op->status == Status::kOk ? counters_.hits : counters_.misses).Add();
    if (op->status != Status::kOk) continue;
    used.push_back(op->id.digest);
    counters_.read_bytes.Add(op->ranged ? BytesIn(op->into, {0, op->block.size}) : op->block.size);
  }
  std::vector<uint8_t> found(used.size());
  index_.Find(used, found, Probe::kUseAll);
  counters_.corrupt.Add(corrupt);
  if (corrupt > 0)
    Warn("tier \"{}\" gave {} corrupt blocks, which are misses", config_.name, corrupt);
}

void ObjectTier::Publish(std::span<WriteOp* const> ops, Deadline deadline,
                         const std::function<void()>& cancel) {
  auto digests = std::make_shared<DigestSet>();
  for (WriteOp* op : ops) {
    op->state = serving() ? WriteState::kWaiting : WriteState::kFailed;
    digests->insert(op->digest);
  }
  {
    const std::scoped_lock lock(mutex_);
    writing_.remove_if([](const auto& batch) { return batch.expired(); });
    writing_.push_back(digests);
  }
  cancel();
  RefuseTails(ops);
  const std::vector<WriteOp*> admitted = Admit(ops, deadline);
  Survive("writing to a shared tier", [&] {
    const auto batch = counters_.Writing(admitted.size());
    stored_bytes_.Add(
        PublishBlocks(gateway_, index_, admitted, config_.compression, deadline, digests));
  });
  for (const WriteOp* op : admitted) janitor_.Settle(RoomFor(op));
  digests = nullptr;
  for (WriteOp* op : admitted) {
    if (op->state != WriteState::kStored) continue;
    counters_.writes.Add();
    counters_.written_bytes.Add(op->block.size);
    ++changes_;
  }
  janitor_.Trim(deadline);
  for (size_t i = 0; i < admitted.size(); ++i) {
    const WriteOp& op = *admitted[i];
    const bool ends = i + 1 == admitted.size() || admitted[i + 1]->parent != op.digest;
    if (!ends || op.state != WriteState::kStored || index_.Get(op.digest)) continue;
    const std::scoped_lock lock(mutex_);
    NoteCut(op.digest);
  }
}

std::vector<WriteOp*> ObjectTier::Admit(std::span<WriteOp* const> ops, Deadline deadline) {
  std::vector<WriteOp*> admitted;
  std::vector<uint64_t> totals;
  for (WriteOp* op : ops) {
    if (op->state != WriteState::kWaiting) continue;
    op->state = WriteState::kNoRoom;
    const uint64_t bytes = op->block.size + op->header_bytes;
    if (bytes > Limits::For(config_).high_bytes || !index_.CouldHold(op->stamp.id, bytes)) continue;
    admitted.push_back(op);
    totals.push_back((totals.empty() ? 0 : totals.back()) + RoomFor(op));
  }
  admitted.resize(janitor_.Admit(totals, deadline));
  if (!usable()) {
    for (WriteOp* op : ops)
      op->state = op->state == WriteState::kNoRoom ? WriteState::kFailed : op->state;
  }
  return admitted;
}

void ObjectTier::RefuseTails(std::span<WriteOp* const> ops) {
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < ops.size() && !cut_ends_.empty(); ++i) {
    WriteOp& op = *ops[i];
    const bool continues = i > 0 && op.parent == ops[i - 1]->digest;
    const bool orphan =
        continues ? ops[i - 1]->state == WriteState::kTail
                  : std::ranges::count(cut_ends_, op.parent) > 0 && !index_.Get(op.parent);
    if (!orphan || op.state != WriteState::kWaiting) continue;
    op.state = WriteState::kTail;
    if (i + 1 == ops.size() || ops[i + 1]->parent != op.digest) NoteCut(op.digest);
  }
}

void ObjectTier::NoteCut(Digest end) {
  if (cut_ends_.size() == kCutEndsKept) cut_ends_.pop_front();
  cut_ends_.push_back(end);
}

Result<> ObjectTier::AwaitWritesOf(std::span<const Digest> digests, Deadline deadline) {
  std::vector<std::weak_ptr<const DigestSet>> batches;
  {
    const std::scoped_lock lock(mutex_);
    batches.assign(writing_.begin(), writing_.end());
  }
  for (const auto& batch : batches) {
    const auto overlaps = [&] {
      const auto held = batch.lock();
      return held && std::ranges::any_of(digests, [&](Digest one) { return held->contains(one); });
    };
    if (!overlaps()) continue;
    for (Backoff backoff; !batch.expired();) {
      if (!usable() || !backoff.Wait(deadline))
        return Fail(ErrorCode::kTimeout, "tier \"{}\" is still writing the blocks", config_.name);
    }
  }
  return {};
}

Result<> ObjectTier::Erase(ScopeStamp stamp, std::span<const Digest> digests,
                           std::span<uint8_t> found, Deadline deadline) {
  Result<> outcome = AwaitWritesOf(digests, deadline);
  for (size_t first = 0; first < digests.size() && outcome; first += kErasedPerStep) {
    std::vector<BlockId> blocks;
    for (const Digest& digest :
         digests.subspan(first, std::min(kErasedPerStep, digests.size() - first)))
      blocks.push_back({digest, stamp});
    std::vector<Found> objects(blocks.size());
    outcome = StatAll(gateway_, Lane::kWrites, blocks, objects, deadline);
    std::vector<Sighting> present;
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (!objects[i]) continue;
      found[first + i] = 1;
      present.push_back({blocks[i], objects[i]->size, objects[i]->modified_ns});
    }
    if (outcome) outcome = janitor_.Delete(present, deadline);
  }
  index_.Drop(digests, Now(), Doubt::kGone);
  ++changes_;
  return outcome;
}

Result<> ObjectTier::Retract(std::span<const Digest> digests, Deadline deadline) {
  KVTIER_TRY(AwaitWritesOf(digests, deadline));
  std::vector<Sighting> ours;
  for (const Digest& digest : digests) {
    if (auto known = index_.Get(digest); known && known->own_write_id != 0) ours.push_back(*known);
  }
  // Whoever has stored the key again since then has written another id.
  const auto retract = [&ours](size_t i, Errand& errand) {
    Sighting block;
    if (!errand.WithCaller([&] { block = ours[i]; })) return Result<>();
    const std::string name = NameOf(block.id);
    std::array<std::byte, kFixedHeaderBytes> start{};
    const Result<Found> read = errand.store().Read(name, 0, start, errand.deadline());
    if (!read || !*read || ClaimedWriteId(start) != block.own_write_id)
      return read.map([](auto) {});
    return errand.store().Delete(name, errand.deadline());
  };
  KVTIER_TRY(gateway_.Run(Lane::kControl, ours.size(), deadline, retract));
  index_.Drop(digests, Now(), Doubt::kGone);
  return {};
}

Result<> ObjectTier::Sync(Deadline deadline) {
  const uint64_t changes = changes_;
  // What a server has acknowledged is safe. Only a local filesystem has more to do, and is not out.
  if (synced_changes_ >= changes || !usable()) return {};
  KVTIER_TRY(gateway_.Tell(Lane::kControl, deadline,
                           [deadline](ObjectStore& store) { return store.Sync(deadline); }));
  synced_changes_ = changes;
  return {};
}

TierStats ObjectTier::Stats() {
  TierStats stats{
      .name = config_.name,
      .type = config_.type,
      .state = index_.scanned() ? "ready" : "recovering",
      .access = gateway_.store().Describe(),
      .capacity_bytes = config_.capacity_bytes.value_or(0),
      .io_errors = gateway_.failures(),
      .device_reads = gateway_.requests(Lane::kQuestions) + gateway_.requests(Lane::kReads),
      .device_writes = gateway_.requests(Lane::kWrites),
      .device_written_bytes = stored_bytes_.value(),
      .open_breakers = !usable() && gateway_.ever_admitted() ? 1U : 0U};
  counters_.FillStats(stats);
  if (!usable()) {
    stats.state = gateway_.ever_admitted() ? "degraded" : "skipped";
    stats.reason = gateway_.Reason();
  }
  index_.FillStats(stats);
  return stats;
}

}  // namespace kvtier
