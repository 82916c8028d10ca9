#include "pool/stack.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/error.h"
#include "base/stage_timer.h"

namespace kvtier {
namespace {

/// A failed write marks its drive as suspect, so the next try goes to another.
constexpr int kWriteTries = 3;

std::vector<Lease*> LeasesOf(std::span<WriteOp* const> ops) {
  return PointersTo(ops, &WriteOp::lease);
}

}  // namespace

bool IsSettled(const WriteOp* op) {
  return op->state == WriteState::kStored || op->state == WriteState::kExists ||
         op->state == WriteState::kCancelled;
}

Stack::Stack(std::span<const TierSlot> slots, const Config& config)
    : levels_(PlanLevels(slots, config)),
      entry_(PlanEntry(levels_, slots, config)),
      peers_(PlanPeers(levels_, config)),
      spread_(levels_.size()) {
  for (const Level& level : levels_) {
    if (level.shared != nullptr) {
      shared_.push_back(level.shared);
    } else {
      const auto holds = [&](const TierSlot& slot) { return slot.tier.get() == level.local; };
      tiers_.push_back(std::ranges::find_if(slots, holds)->tier);
    }
  }
  while (memory_depth_ < levels_.size() && !levels_[memory_depth_].persistent()) {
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

bool Stack::enters_at_top() const {
  const auto grouped = [](const Level& level) { return level.group != level.index; };
  return entry_.front() == &levels_.front() &&
         std::ranges::none_of(levels().first(std::min(memory_depth_ + 1, levels_.size())), grouped);
}

void Stack::DigestAll(const Scope& scope, std::span<const std::string_view> keys,
                      std::span<Digest> digests) const {
  const StageTimer stage(Stage::kIndex);
  // Keys from an interpreter are scattered over its heap, so they too are fetched ahead.
  constexpr size_t kStep = 4;
  constexpr size_t kAhead = 16;
  const auto likely =
      tiers().first(std::min(tiers_asked_.load(std::memory_order_relaxed), tiers_.size()));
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
  if (bypassed()) return;
  size_t asked = 0;
  do {
    levels_[asked++].Find(digests, found, probe);
  } while (asked < levels_.size() && (probe == Probe::kUseAll || std::ranges::count(found, 0) > 0));
  tiers_asked_.store(asked, std::memory_order_relaxed);
}

void Stack::Inquire(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
                    Deadline deadline) const {
  if (remote_ != nullptr) remote_->Inquire(digests, found, false, deadline);
  for (ObjectTier* tier : shared_) {
    if (tier->asks()) tier->Inquire(stamp, digests, found, deadline);
  }
}

std::vector<WriteOp*> Stack::Place(const Route& route, std::vector<WriteOp*> ops,
                                   const Offer& offer) {
  const auto try_on = [&](const Level& level, const std::vector<WriteOp*>& some) {
    if (level.skipped()) return some;
    const Finder find = [this](auto digests, auto found) { Find(digests, found, Probe::kPeek); };
    level.shared != nullptr ? level.shared->index().FindOrphans(find)
                            : level.local->FindOrphans(find);
    return offer(level, some);
  };
  for (auto first = route.begin(), end = first; first != route.end() && !ops.empty(); first = end) {
    end = std::find_if(first, route.end(),
                       [&](const Level* next) { return next->group != (*first)->group; });
    const std::span<const Level* const> group(first, end);
    if (group.size() == 1) {
      ops = try_on(*group.front(), ops);
      continue;
    }
    std::vector<std::vector<WriteOp*>> shares = Spread(group, ops);
    ops.clear();
    for (size_t i = 0; i < group.size(); ++i) {
      for (size_t tried = 0; tried < group.size() && !shares[i].empty(); ++tried)
        shares[i] = try_on(*group[(i + tried) % group.size()], shares[i]);
      std::ranges::copy(shares[i], std::back_inserter(ops));
    }
  }
  return ops;
}

std::vector<std::vector<WriteOp*>> Stack::Spread(std::span<const Level* const> group,
                                                 std::span<WriteOp* const> ops) {
  const auto holder_of = [&](Digest digest) {
    return std::ranges::find_if(group, [&](const Level* level) {
      uint8_t found = 0;
      if (digest) level->Find({&digest, 1}, {&found, 1}, Probe::kPeek);
      return found != 0;
    });
  };
  const auto load = [&](const Level* level) {
    return std::pair(!level->usable(), spread_[level->index]);
  };
  std::vector<std::vector<WriteOp*>> shares(group.size());
  const std::scoped_lock lock(spread_mutex_);
  auto chosen = group.end();
  for (size_t i = 0; i < ops.size(); ++i) {
    if (i == 0 || ops[i]->parent != ops[i - 1]->digest) chosen = holder_of(ops[i]->parent);
    if (chosen == group.end()) chosen = std::ranges::min_element(group, {}, load);
    spread_[(*chosen)->index] += static_cast<double>(ops[i]->block.size) / (*chosen)->weight;
    shares[static_cast<size_t>(chosen - group.begin())].push_back(ops[i]);
  }
  // A tier that is out is owed nothing, or it would get every write when it is back.
  const double least = spread_[(*std::ranges::min_element(group, {}, load))->index];
  for (const Level* level : group) spread_[level->index] = std::max(spread_[level->index], least);
  return shares;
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

void Stack::CommitCopies(const Origin& from, Tier& to, std::span<WriteOp* const> ops,
                         Deadline deadline) {
  std::vector<WriteOp*> written;
  std::ranges::copy_if(ops, std::back_inserter(written),
                       [](const WriteOp* op) { return op->state == WriteState::kWritten; });
  {
    const std::scoped_lock lock(copy_mutex_);
    from.CancelStaleCopies(ops);
    to.Commit(ops);
    for (const WriteOp* op : ops) {
      // A put can slip in while a drive is out or its manifest is loading. The first write wins.
      if (op->state == WriteState::kExists && from.tier != nullptr && !from.tier->persistent() &&
          op->lease.write_id != op->source->write_id) {
        Lease later;
        const Leases leases(*from.tier, {&later});
        from.tier->Unlist({&op->digest, 1}, leases.all());
      }
    }
  }
  std::erase_if(written, [](const WriteOp* op) { return op->state != WriteState::kCancelled; });
  // No manifest will list these records, so this matters only to a scan of the drive.
  (void)to.Destroy(LeasesOf(written), deadline);
}

std::vector<WriteOp*> Stack::CopyTo(const Origin& from, const Level& to, std::vector<WriteOp*> ops,
                                    Deadline deadline, const Level* rising_from) {
  if (to.local != nullptr) {
    return Write(*to.local, std::move(ops), deadline, [&](std::span<WriteOp* const> written) {
      CommitCopies(from, *to.local, written, deadline);
      if (rising_from != nullptr) Vacate(*rising_from, written);
    });
  }
  to.shared->Publish(ops, deadline, [&] { from.CancelStaleCopies(ops); });
  if (rising_from != nullptr) Vacate(*rising_from, ops);
  std::erase_if(ops, IsSettled);
  return ops;
}

void Stack::Vacate(const Level& level, std::span<WriteOp* const> copies) {
  if (!level.moves_up) return;
  std::vector<Digest> digests;
  for (const WriteOp* copy : copies) {
    if (copy->state == WriteState::kStored) digests.push_back(copy->digest);
  }
  std::vector<Lease> leases(digests.size());
  const Leases held(*level.local, PointersTo(leases));
  level.local->Unlist(digests, held.all());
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
    tiers[t]->Bury(digests);
    if (auto destroyed = tiers[t]->Destroy(held[t].all(), deadline); !destroyed)
      outcome = destroyed;
  }
  return outcome;
}

Result<> Stack::AwaitRecovery(Deadline deadline) const {
  for (Tier* tier : persistent_) {
    if (!tier->AwaitRecovery(deadline))
      return Fail(ErrorCode::kTimeout, "a manifest is still loading");
  }
  return {};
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
