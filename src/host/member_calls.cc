// How a Member passes each call to whatever serves it now.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/stage_timer.h"
#include "host/member.h"

namespace kvtier {
namespace {

/// When a job ends, each of its processes may own the pool for a moment and leave.
constexpr int kFlushTries = 64;

}  // namespace

template <typename Call, typename Otherwise>
auto Member::Through(Deadline deadline, Patience patience, Call call, Otherwise otherwise,
                     int tries) {
  while (true) {
    const std::shared_ptr<Attachment> attachment =
        own_ != nullptr ? nullptr : AwaitOwner(deadline, patience);
    if (!attachment) {
      Session* session = own_;
      return session != nullptr ? call(*session) : otherwise();
    }
    const uint64_t cuts = attachment->link().cuts();
    auto result = call(*attachment);
    const bool cut =
        attachment->link().cuts() != cuts || attachment->link().state() == Link::State::kCut;
    if (!cut || --tries == 0 || Now() >= deadline) return result;
  }
}

tl::unexpected<Error> Member::FailDetached() {
  const std::scoped_lock lock(mutex_);
  if (attachment_) return Fail(ErrorCode::kTimeout, "the pool's owner does not answer");
  return Fail(ErrorCode::kUnavailable, "the pool has no owner: {}", notice_);
}

size_t Member::Lookup(Keys keys) {
  const BatchTimer timer(config_.telemetry.timing, "lookup", keys.size());
  if (Session* session = own_) return session->Lookup(keys);
  return Through(
      deadlines().Call(), Patience::kHandover,
      [&](Backend& backend) { return backend.Lookup(keys); }, [] { return size_t{0}; });
}

Statuses Member::Find(Keys keys, Probe probe) {
  return Through(
      deadlines().Call(), Patience::kHandover,
      [&](Backend& backend) { return backend.Find(keys, probe); },
      [&] { return Statuses(keys.size(), Status::kMiss); });
}

Statuses Member::Get(Keys keys, Buffers buffers, ReadMode mode, std::span<uint64_t> write_ids,
                     Deadline deadline) {
  const BatchTimer timer(config_.telemetry.timing, "get", keys.size());
  return Through(
      deadline, Patience::kHandover,
      [&](Backend& backend) { return backend.Get(keys, buffers, mode, write_ids, deadline); },
      [&] { return Statuses(keys.size(), Status::kMiss); });
}

Statuses Member::Put(Keys keys, Buffers buffers, const Lineage& lineage, Deadline deadline) {
  const BatchTimer timer(config_.telemetry.timing, "put", keys.size());
  return Through(
      deadline, Patience::kHandover,
      [&](Backend& backend) { return backend.Put(keys, buffers, lineage, deadline); },
      [&] { return Statuses(keys.size(), Status::kRejected); });
}

void Member::Warm(Keys keys, const std::atomic<bool>& stop) {
  const auto warm = [&](Backend& backend) {
    backend.Warm(keys, stop);
    return true;
  };
  Through(Now(), Patience::kHandover, warm, [] { return false; });
}

std::vector<Loan> Member::PinInPlace(Keys keys) {
  return Through(
      deadlines().Call(), Patience::kHandover,
      [&](Backend& backend) { return backend.PinInPlace(keys); },
      [&] { return std::vector<Loan>(keys.size()); });
}

std::vector<Loan> Member::ReserveInPlace(Keys keys, std::span<const uint64_t> sizes,
                                         const Lineage& lineage) {
  const auto reject = [&] {
    std::vector<Loan> loans(keys.size());
    for (Loan& loan : loans) loan.status = Status::kRejected;
    return loans;
  };
  return Through(
      deadlines().Call(), Patience::kHandover,
      [&](Backend& backend) { return backend.ReserveInPlace(keys, sizes, lineage); }, reject);
}

Statuses Member::Commit(std::span<const std::unique_ptr<Hold>> holds, Deadline deadline) {
  // Only once: an owner that took the room may have reused it by the time of a second try.
  return Through(
      deadline, Patience::kHandover,
      [&](Backend& backend) { return backend.Commit(holds, deadline); },
      [&] { return Statuses(holds.size(), Status::kRejected); }, 1);
}

Statuses Member::Remove(Keys keys, Deadline deadline) {
  return Through(
      deadline, Patience::kOneCall,
      [&](Backend& backend) { return backend.Remove(keys, deadline); },
      [&] {
        const Error error = FailDetached().value();
        Warn("blocks were not removed: {}", error.message);
        return Statuses(keys.size(), StatusFor(error));
      });
}

Result<> Member::Clear(Deadline deadline) {
  return Through(
      deadline, Patience::kOneCall, [&](Backend& backend) { return backend.Clear(deadline); },
      [&] { return Result<>(FailDetached()); });
}

Result<> Member::Flush() {
  const Deadline deadline = deadlines().Flush();
  const auto in_doubt = [&] { return attachment_ && attachment_->link().ledger()->unflushed(); };
  bool again = true;
  // Only the owner that took this store's puts can say what became of them, or else its going.
  const auto await_word = [&]() -> Result<> {
    std::unique_lock lock(mutex_);
    const bool heard = changed_.wait_until(lock, deadline, [&] {
      return !in_doubt() || attachment_->link().state() == Link::State::kUp;
    });
    again = heard && in_doubt();
    lock.unlock();
    return heard ? Result<>() : FailDetached();
  };
  // An owner may report a loss and go. Its successor, where the flush is repeated, knows of none.
  Result<> loss;
  const auto flush = [&](Backend& backend) {
    Result<> outcome = backend.Flush();
    if (!outcome && outcome.error().code != ErrorCode::kTimeout) loss = outcome;
    return outcome;
  };
  Result<> flushed;
  while (std::exchange(again, false))
    flushed = Through(deadline, Patience::kHandover, flush, await_word, kFlushTries);
  KVTIER_TRY(loss);
  // A loss in the new owner is reported now, and one in an old owner by the next flush.
  return flushed ? SettleOldOwners() : flushed;
}

Result<> Member::SettleOldOwners() {
  const std::scoped_lock lock(mutex_);
  Result<> outcome;
  for (const std::shared_ptr<Ledger>& ledger : old_ledgers_) {
    if (Result<> settled = ledger->Settle(); !settled) outcome = settled;
  }
  return outcome;
}

Result<> Member::FlushBeforeClosing() {
  std::unique_lock lock(mutex_);
  const bool needed = own_ != nullptr || (attachment_ && attachment_->link().ledger()->unflushed());
  lock.unlock();
  return needed ? Flush() : SettleOldOwners();
}

Stats Member::GetStats() {
  Stats stats = Through(
      deadlines().Call(), Patience::kHandover,
      [&](Backend& backend) { return &backend == own_ ? owner_->GetStats() : backend.GetStats(); },
      [] { return Stats(); });
  const std::scoped_lock lock(mutex_);
  if (stats.role == "attached") stats.notice = notice_;
  if (stats.role.empty()) {
    stats.role = "detached";
    stats.notice = attachment_ ? "the pool's owner does not answer" : notice_;
  }
  return stats;
}

}  // namespace kvtier
