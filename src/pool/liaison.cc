#include "pool/liaison.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/thread.h"
#include "pool/pool.h"

namespace kvtier {
namespace {

using Kind = Notice::Kind;

constexpr auto kFirstRest = std::chrono::milliseconds(250);
/// For another host to list the log, read a notice and act on it, besides the store's own delays.
constexpr auto kHearingMargin = std::chrono::milliseconds(250);
constexpr auto kSignOutPatience = std::chrono::milliseconds(250);

uint64_t HighestRemoval(const auto& notices) {
  uint64_t highest = 0;
  for (const Notice& notice : notices) {
    if (notice.kind != Kind::kClear) highest = std::max(highest, notice.number);
  }
  return highest;
}

std::set<Notice> ParseSeen(const std::string& text) {
  std::set<Notice> seen;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (const std::optional<Notice> notice = Notice::Named(line)) seen.insert(*notice);
  }
  return seen;
}

}  // namespace

Liaison::Liaison(Pool& pool, ObjectTier& tier, const Config& config, bool probed)
    : pool_(pool),
      tier_(tier),
      poll_(Seconds(config.shared_poll_s)),
      longest_rest_(Seconds(config.circuit_breaker.open_s)),
      memo_(fmt::format("seen-{:016x}", Hash64(tier.gateway().name()))),
      next_sign_in_(Now() + Board::kSignInPeriod),
      probed_(probed),
      thread_(StartThread("kvtier-liaison", [this] { Run(); })) {}

Liaison::~Liaison() {
  Stop();
  tier_.janitor().Stop();
}

void Liaison::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(stopping_, true)) return;
  }
  changed_.notify_all();
  if (tier_.usable()) tier_.board().SignOut(Now() + kSignOutPatience);
  tier_.gateway().Stop();
}

void Liaison::AwaitStart() {
  // The store has kProbePatience. The rest is for drives that have removals to catch up on.
  const Deadline deadline = Deadlines(pool_.timeouts()).Flush() + kProbePatience;
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return !probed_; });
}

void Liaison::Run() {
  std::chrono::nanoseconds rest = kFirstRest;
  std::unique_lock lock(mutex_);
  if (!probed_) changed_.wait_for(lock, rest, [&] { return stopping_; });
  while (!stopping_) {
    const TimePoint start = Now();
    lock.unlock();
    Result<> attended = Fail(ErrorCode::kIo, "out of memory");
    Survive("reading a shared tier's log", [&] { attended = Attend(); });
    if (!attended) tier_.gateway().Exclude(attended.error().message);
    lock.lock();
    probed_ = false;
    changed_.notify_all();
    const Deadline next = attended ? start + poll_ : Now() + std::min(rest, longest_rest_);
    rest = attended ? kFirstRest : std::min(rest * 2, longest_rest_);
    changed_.wait_until(lock, next, [&] { return stopping_; });
  }
}

Result<> Liaison::Attend() {
  Gateway& gateway = tier_.gateway();
  if (gateway.barred()) {
    (void)Listen();  // Its log may work though its blocks do not, and others count on being heard.
    return {};
  }
  const bool was_usable = gateway.usable();
  if (!was_usable && !probed_) KVTIER_TRY(tier_.board().Probe(Now() + kProbePatience));
  KVTIER_TRY(Listen());
  if (!was_usable) gateway.Admit();
  return {};
}

Result<> Liaison::Listen() {
  if (Now() >= next_sign_in_) {
    KVTIER_TRY(tier_.board().SignIn(Now() + kProbePatience));
    next_sign_in_ = Now() + Board::kSignInPeriod;
    (void)tier_.board().OthersPoll(Now() + kProbePatience);  // It clears away hosts that died.
  }
  const std::scoped_lock lock(exchange_mutex_);
  return CatchUp(Now() + kProbePatience).map([](const auto&) {});
}

Result<> Liaison::CheckUsable() const {
  if (tier_.usable()) return {};
  return Fail(ErrorCode::kIo, "tier \"{}\" cannot be reached: {}", tier_.gateway().name(),
              tier_.gateway().Reason());
}

Result<> Liaison::Exchange(Deadline deadline) {
  const auto lock = LockBy(exchange_mutex_, tier_.usable() ? deadline : Now());
  KVTIER_TRY(CheckUsable());
  if (!lock) return Fail(ErrorCode::kTimeout, "a shared tier's log did not answer in time");
  return CatchUp(std::min(deadline, Now() + kProbePatience)).map([](const auto&) {});
}

Result<std::vector<Notice>> Liaison::CatchUp(Deadline deadline) {
  Result<std::vector<Notice>> notices = tier_.board().List(deadline);
  KVTIER_TRY(notices);
  KVTIER_TRY(ExchangeClears(*notices, deadline));
  KVTIER_TRY(ApplyRemovals(*notices, deadline));
  return notices;
}

Result<> Liaison::ExchangeClears(std::vector<Notice>& notices, Deadline deadline) {
  std::map<uint64_t, uint64_t> posted;
  for (const Notice& notice : notices) {
    if (notice.kind == Kind::kClear)
      posted[notice.scope_id] = std::max(posted[notice.scope_id], notice.number);
  }
  for (const auto& [id, generation] : posted) pool_.LearnOfClear({id, generation}, deadline);
  const size_t listed = notices.size();
  for (const auto& [id, generation] : pool_.log().AllGenerations()) {
    if (generation <= posted[id]) continue;
    KVTIER_TRY(tier_.board().Post(notices.emplace_back(Notice{Kind::kClear, id, generation}), {},
                                  deadline));
  }
  if (notices.size() == listed) return {};
  tier_.janitor().RequestSweep();
  (void)tier_.board().Compact(notices, deadline);
  return {};
}

Result<Liaison::Backlog> Liaison::ReadBacklog(std::span<const Notice> notices,
                                              const std::set<Notice>& seen, Deadline deadline) {
  const uint64_t highest = HighestRemoval(seen);
  Backlog backlog;
  std::vector<Notice> removals;
  for (const Notice& notice : notices) {
    if (seen.contains(notice)) continue;
    if (notice.kind == Kind::kRemove) removals.push_back(notice);
    if (notice.kind == Kind::kLost && notice.number > highest)
      backlog.unknown.insert(notice.scope_id);
  }
  if (removals.empty()) return backlog;
  const auto removed = tier_.board().Read(removals, deadline);
  KVTIER_TRY(removed);
  for (size_t i = 0; i < removals.size(); ++i) {
    if (!(*removed)[i]) backlog.unknown.insert(removals[i].scope_id);
    std::ranges::copy((*removed)[i].value_or(std::vector<Digest>()),
                      std::back_inserter(backlog.removed[removals[i].scope_id]));
  }
  return backlog;
}

Result<Liaison::Backlog> Liaison::BacklogOf(const std::string& record, Deadline deadline) {
  const auto lock = LockBy(exchange_mutex_, deadline);
  if (!lock) return Fail(ErrorCode::kTimeout, "a shared tier's log did not answer in time");
  const std::set<Notice> its = ParseSeen(record);
  LoadSeen(deadline);
  // As at a start, the first listing will apply whatever any drive lacks.
  if (!listed_) std::erase_if(*seen_, [&](const Notice& one) { return !its.contains(one); });
  if (std::ranges::includes(its, *seen_)) return Backlog();
  if (const Result<> usable = CheckUsable(); !usable) {
    return Fail(ErrorCode::kIo, "it has removals to catch up on, and {}", usable.error().message);
  }
  const Deadline patience = std::min(deadline, Now() + kProbePatience);
  return tier_.board().List(patience).and_then(
      [&](const std::vector<Notice>& notices) { return ReadBacklog(notices, its, patience); });
}

void Liaison::Record(Deadline deadline) {
  const auto lock = LockBy(exchange_mutex_, deadline);
  if (lock && listed_ && !seen_->empty()) SaveSeen(deadline);
}

void Liaison::LoadSeen(Deadline deadline) {
  if (!seen_) seen_ = ParseSeen(pool_.log().Recall(memo_, deadline).value_or(""));
}

Result<> Liaison::ApplyRemovals(std::span<const Notice> notices, Deadline deadline) {
  LoadSeen(deadline);
  listed_ = true;
  Result<Backlog> backlog = ReadBacklog(notices, *seen_, deadline);
  KVTIER_TRY(backlog);
  auto& [by_scope, unknown] = *backlog;
  if (by_scope.empty() && unknown.empty()) return {};

  // The drives are given their own time, since a slow one says nothing against this tier.
  const Deadline patience = Deadlines(pool_.timeouts()).Flush();
  KVTIER_TRY(pool_.stack().AwaitRecovery(patience));
  Result<> recorded;
  for (const uint64_t id : unknown) {
    for (const auto& local : pool_.stack().tiers())
      local->DropScope({id, pool_.log().Generation(id)});
    if (auto synced = pool_.stack().Sync(SyncScope::kEverything, patience); !synced)
      recorded = synced;
  }
  for (auto& [id, digests] : by_scope) {
    const ScopeStamp stamp{id, pool_.log().Generation(id)};
    for (Digest& digest : digests) digest = digest ^ stamp.Salt();
    const Removals::Removal removal(pool_.stack().removals(), digests);
    std::vector<uint8_t> found(digests.size());
    if (auto done = pool_.RemoveLocally(stamp, digests, found, patience); !done) recorded = done;
    KVTIER_TRY(tier_.Retract(digests, Now() + kProbePatience));
  }
  if (!recorded) Warn("another host's removal was not saved: {}", recorded.error().message);
  unrecorded_ |= !recorded;
  seen_->clear();
  for (const Notice& notice : notices) {
    if (notice.kind != Kind::kClear) seen_->insert(notice);
  }
  SaveSeen(patience);
  return {};
}

void Liaison::SaveSeen(Deadline deadline) {
  std::string text;
  for (const Notice& notice : *seen_) text += notice.Name() + "\n";
  // Without it a restart removes the keys once more, which costs only misses.
  if (!unrecorded_) (void)pool_.log().Remember(memo_, std::move(text), deadline);
}

Result<> Liaison::PostRemoval(ScopeStamp stamp, std::span<const Digest> digests,
                              Deadline deadline) {
  const auto lock = LockBy(exchange_mutex_, tier_.usable() ? deadline : Now());
  KVTIER_TRY(CheckUsable());
  if (!lock) return Fail(ErrorCode::kTimeout, "a shared tier's log did not answer in time");
  Result<std::vector<Notice>> notices = CatchUp(std::min(deadline, Now() + kProbePatience));
  KVTIER_TRY(notices);
  std::erase_if(*seen_, [&](const Notice& old) { return std::ranges::count(*notices, old) == 0; });
  const uint64_t number = std::max(HighestRemoval(*notices) + 1, WallNanoseconds());
  while (!digests.empty()) {
    std::vector<Digest> plain(std::min(digests.size(), Board::kMaxKeysPerNotice));
    for (size_t i = 0; i < plain.size(); ++i) plain[i] = digests[i] ^ stamp.Salt();
    digests = digests.subspan(plain.size());
    const Notice& notice =
        notices->emplace_back(Notice{Kind::kRemove, stamp.id, number, RandomId()});
    seen_->insert(notice);
    KVTIER_TRY(tier_.board().Post(notice, plain, deadline));
  }
  SaveSeen(deadline);
  (void)tier_.board().Compact(*std::move(notices), deadline);
  return {};
}

Result<TimePoint> Liaison::HeardBy(Deadline deadline) {
  const TimePoint start = Now();
  return tier_.board().OthersPoll(deadline).map([&](const auto& poll) {
    return poll ? start + *poll + 3 * (Now() - start) + kHearingMargin : start;
  });
}

}  // namespace kvtier
