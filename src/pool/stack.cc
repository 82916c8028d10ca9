#include "pool/stack.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace kvtier {
namespace {

/// A failed write marks its drive as suspect, so the next try goes to another.
constexpr int kWriteTries = 3;

bool IsSettled(const WriteOp* op) {
  return op->state == WriteState::kStored || op->state == WriteState::kExists ||
         op->state == WriteState::kCancelled;
}

std::vector<Lease*> LeasesOf(std::span<WriteOp* const> ops) {
  return PointersTo(ops, &WriteOp::lease);
}

}  // namespace

Stack::Stack(std::vector<std::shared_ptr<Tier>> tiers) : tiers_(std::move(tiers)) {
  while (memory_depth_ < tiers_.size() && !tiers_[memory_depth_]->persistent()) {
    const std::shared_ptr<Tier>& tier = tiers_[memory_depth_++];
    if (tier->gpu() != nullptr) {
      gpu_tier_ = tier.get();
    } else if (!front_) {
      front_ = tier;
    }
  }
  for (const auto& tier : tiers_) {
    if (tier->persistent()) persistent_.push_back(tier.get());
  }
}

void Stack::DigestAll(const Scope& scope, std::span<const std::string_view> keys,
                      std::span<Digest> digests) const {
  // Keys from an interpreter are scattered over its heap, so they too are fetched ahead.
  constexpr size_t kStep = 4;
  constexpr size_t kAhead = 16;
  const auto likely = tiers().first(tiers_asked_.load(std::memory_order_relaxed));
  for (size_t first = 0, fetched = 0; first < keys.size(); first += kStep) {
    for (; fetched < std::min(first + kAhead, keys.size()); ++fetched) {
      __builtin_prefetch(keys[fetched].data());
      __builtin_prefetch(keys[fetched].data() + keys[fetched].size());
    }
    const size_t count = std::min(kStep, keys.size() - first);
    for (size_t i = first; i < first + count; ++i) digests[i] = scope.DigestOf(keys[i]);
    for (const auto& tier : likely) tier->Anticipate(digests.subspan(first, count));
  }
}

void Stack::Find(std::span<const Digest> digests, std::span<uint8_t> found, Probe probe) const {
  size_t asked = 0;
  do {
    tiers_[asked++]->Find(digests, found, probe);
  } while (asked < tiers_.size() && (probe == Probe::kUseAll || std::ranges::count(found, 0) > 0));
  tiers_asked_.store(asked, std::memory_order_relaxed);
}

std::vector<WriteOp*> Stack::Write(Tier& tier, std::vector<WriteOp*> ops, Deadline deadline,
                                   const Publish& publish) {
  std::vector<WriteOp*> round = ops;
  std::vector<WriteOp*> roomless;
  roomless.reserve(ops.size());
  Backoff backoff;
  for (int failures = 0; !round.empty();) {
    roomless.clear();
    for (WriteOp* op : round) {
      if (op->state == WriteState::kReserved) continue;
      op->state = WriteState::kWaiting;
      roomless.push_back(op);
    }
    {
      // Nothing is held across a wait, so writers cannot wait for each other.
      const Leases leases(tier, LeasesOf(round));
      tier.Reserve(roomless);
      tier.Write(round, deadline);
      publish(round);
    }
    const auto any = [&](WriteState state) {
      return std::ranges::find(round, state, &WriteOp::state) != round.end();
    };
    const bool retry_failed = any(WriteState::kFailed) && ++failures < kWriteTries;
    if (any(WriteState::kBusy) ? !backoff.Wait(deadline) : Now() >= deadline) break;
    std::erase_if(round, [&](const WriteOp* op) {
      return op->state != WriteState::kWaiting && op->state != WriteState::kBusy &&
             !(op->state == WriteState::kFailed && retry_failed);
    });
  }
  std::erase_if(ops, IsSettled);
  return ops;
}

void Stack::CommitCopies(Tier& from, Tier& to, std::span<WriteOp* const> ops, Deadline deadline) {
  std::vector<WriteOp*> written;
  std::ranges::copy_if(ops, std::back_inserter(written),
                       [](const WriteOp* op) { return op->state == WriteState::kWritten; });
  {
    const std::scoped_lock lock(copy_mutex_);
    from.CancelStaleCopies(ops);
    to.Commit(ops);
    for (const WriteOp* op : ops) {
      // A put can slip in while a drive is out or its manifest is loading. The first write wins.
      if (op->state == WriteState::kExists && !from.persistent() &&
          op->lease.write_id != op->source->write_id) {
        Lease later;
        const Leases leases(from, {&later});
        from.Unlist({&op->digest, 1}, leases.all());
      }
    }
  }
  std::erase_if(written, [](const WriteOp* op) { return op->state != WriteState::kCancelled; });
  // No manifest will list these records, so this matters only to a scan of the drive.
  (void)to.Destroy(LeasesOf(written), deadline);
}

Result<> Stack::Remove(std::span<const std::shared_ptr<Tier>> tiers,
                       std::span<const Digest> digests, std::span<uint8_t> found,
                       Deadline deadline) {
  std::vector<std::vector<Lease>> leases(tiers.size(), std::vector<Lease>(digests.size()));
  std::deque<Leases> held;
  {
    const std::scoped_lock lock(copy_mutex_);
    for (size_t t = 0; t < tiers.size(); ++t) {
      tiers[t]->Unlist(digests, held.emplace_back(*tiers[t], PointersTo(leases[t])).all());
    }
  }
  Result<> outcome;
  for (size_t t = 0; t < tiers.size(); ++t) {
    for (size_t i = 0; i < digests.size(); ++i) found[i] |= leases[t][i] ? 1 : 0;
    if (auto destroyed = tiers[t]->Destroy(held[t].all(), deadline); !destroyed)
      outcome = destroyed;
  }
  return outcome;
}

uint64_t Stack::LostSyncs() const {
  uint64_t count = 0;
  for (const Tier* tier : persistent_) count += tier->lost_syncs();
  return count;
}

Result<> Stack::Sync(SyncScope scope, Deadline deadline) const {
  Result<> outcome;
  for (Tier* tier : persistent_) {
    if (auto synced = tier->Sync(scope, deadline); !synced) outcome = synced;
  }
  return outcome;
}

WriteOp CopyOf(const Lease& source, Digest digest, Digest parent, ScopeStamp stamp,
               uint32_t header_bytes) {
  return {.block = {.size = source.size, .write_id = source.write_id},
          .digest = digest,
          .parent = parent,
          .stamp = stamp,
          .header_bytes = header_bytes,
          .sealed = true,
          .source = &source};
}

}  // namespace kvtier
