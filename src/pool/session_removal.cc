// The part of Session that removes blocks, here and on other hosts.

#include <algorithm>
#include <array>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "pool/session.h"

namespace kvtier {
namespace {

/// Waits until the other hosts have read what was posted, so that none of them still serves the
/// blocks, or takes a later put for one of them.
Result<> AwaitOtherHosts(Pool& pool, Deadline deadline) {
  TimePoint heard = Now();
  for (Liaison& liaison : pool.liaisons()) {
    KVTIER_TRY(liaison.HeardBy(deadline).map([&](TimePoint by) { heard = std::max(heard, by); }));
  }
  if (heard > deadline) {
    return Fail(ErrorCode::kTimeout, "other hosts need longer than timeouts.flush_s to hear of it");
  }
  std::this_thread::sleep_until(heard);
  return {};
}

Result<> RemoveEverywhere(Pool& pool, ScopeStamp stamp, std::span<const Digest> digests,
                          std::span<uint8_t> found, Deadline deadline) {
  // Every step is tried, so that a failure leaves as little as it can.
  Result<> outcome = pool.stack().AwaitRecovery(deadline);
  const auto note = [&](const Result<>& step) {
    if (outcome) outcome = step;
  };
  note(pool.RemoveLocally(stamp, digests, found, deadline));
  if (Remote* remote = pool.stack().remote(); remote != nullptr)
    note(remote->Remove(stamp, digests, found, deadline));
  for (ObjectTier* tier : pool.stack().shared()) {
    note(tier->Erase(stamp, digests, found, deadline));
    note(tier->Sync(deadline));
  }
  for (Liaison& liaison : pool.liaisons()) note(liaison.PostRemoval(stamp, digests, deadline));
  return outcome ? AwaitOtherHosts(pool, deadline) : outcome;
}

/// Another host may have uploaded a block before it heard, and stopped before taking it back. A
/// third may have read it since, so all of them are told again.
Result<> RemoveStragglers(Pool& pool, ScopeStamp stamp, std::span<const Digest> digests,
                          Deadline deadline) {
  std::vector<uint8_t> found(digests.size());
  for (ObjectTier* tier : pool.stack().shared())
    KVTIER_TRY(tier->Erase(stamp, digests, found, deadline));
  std::vector<Digest> stragglers;
  for (size_t i = 0; i < digests.size(); ++i) {
    if (found[i] != 0) stragglers.push_back(digests[i]);
  }
  if (stragglers.empty()) return {};
  return RemoveEverywhere(pool, stamp, stragglers, std::span(found).first(stragglers.size()),
                          deadline);
}

}  // namespace

Statuses Session::Remove(Keys keys, Deadline deadline) {
  const auto under_way = pool_->BeginRemoval();
  const auto scope = CurrentScope();
  Stack& stack = pool_->stack();
  std::vector<Digest> digests(keys.size());
  stack.DigestAll(*scope, keys, digests);
  pool_->observers().Remove(*scope, digests);
  std::vector<uint8_t> found(keys.size());
  const Removals::Removal removal(stack.removals(), digests);
  Result<> outcome = RemoveEverywhere(*pool_, scope->stamp(), digests, found, deadline);
  if (outcome) outcome = RemoveStragglers(*pool_, scope->stamp(), digests, deadline);
  if (!outcome) {
    Warn("removed blocks may come back: {}", outcome.error().message);
    Statuses failed(keys.size(), StatusFor(outcome.error()));
    return failed;
  }
  Statuses statuses(keys.size());
  std::ranges::transform(found, statuses.begin(),
                         [](uint8_t was) { return was != 0 ? Status::kOk : Status::kMiss; });
  return statuses;
}

Result<> Session::Clear(Deadline deadline) {
  pool_->observers().Clear(*CurrentScope());
  return Clear(std::array{CurrentScope()->stamp().id}, deadline);
}

Result<> Session::Clear(std::span<const uint64_t> scope_ids, Deadline deadline) {
  // The new generation must pass those of other hosts, whose clocks may be ahead.
  for (Liaison& liaison : pool_->liaisons()) (void)liaison.Exchange(deadline);
  Remote* remote = pool_->stack().remote();
  if (remote != nullptr) remote->CatchUp(deadline);
  Result<> outcome;
  for (const uint64_t id : scope_ids) {
    if (auto done = pool_->FinishClear({id, pool_->log().Raise(id)}, deadline); !done)
      outcome = done;
  }
  const auto note = [&](const Result<>& told) {
    if (told || !outcome) return;
    outcome = Fail(told.error().code, "it is cleared on this host, but not yet for others: {}",
                   told.error().message);
  };
  for (const uint64_t id : scope_ids) {
    if (remote != nullptr) note(remote->Clear(id, deadline));
  }
  for (Liaison& liaison : pool_->liaisons()) note(liaison.Exchange(deadline));
  return outcome ? AwaitOtherHosts(*pool_, deadline) : outcome;
}

}  // namespace kvtier
