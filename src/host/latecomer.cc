#include "host/latecomer.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace kvtier {
namespace {

constexpr auto kFirstRetry = std::chrono::milliseconds(250);
/// So that an `open_s` of 0 does not spin.
constexpr auto kShortestRetry = std::chrono::milliseconds(10);
constexpr auto kStopCheck = std::chrono::milliseconds(50);

}  // namespace

Latecomer::Latecomer(Place place, std::shared_ptr<const LocalOpener> opener, Pool& pool,
                     DirectorySet& directories)
    : place_(std::move(place)),
      opener_(std::move(opener)),
      pool_(pool),
      directories_(directories),
      drives_(DrivesOf(place_.config)) {
  // A bad drive is unmounted to be replaced, and a retry must not take the disk under it.
  for (Drive& drive : drives_) drive.earlier_mount = MountPointAbove(drive.directory());
  thread_ = StartThread("kvtier-late", [this] { Run(); });
}

Latecomer::~Latecomer() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  stopped_.notify_all();
}

void Latecomer::Run() {
  const auto longest = std::max<std::chrono::nanoseconds>(
      Seconds(opener_->config().circuit_breaker.open_s), kShortestRetry);
  for (std::chrono::nanoseconds rest = kFirstRetry;; rest *= 2) {
    rest = std::min(rest, longest);
    std::unique_lock lock(mutex_);
    if (stopped_.wait_for(lock, rest, [&] { return stopping_.load(); })) return;
    lock.unlock();
    Result<> joined = Fail(ErrorCode::kIo, "out of memory or threads");
    Survive("opening a skipped tier", [&] { joined = Join(); });
    place_.tier->Explain(joined ? parts_.problems : joined.error().message);
    if (!joined) continue;
    place_.tier->Show();
    Warn("tier \"{}\" works now, and is in use", place_.config.name);
    return;
  }
}

// Removals go on meanwhile, and none is held up or lost:
// - One that begins after Fill() reaches the tier itself.
// - One of this host's that began before has left its note by the end of AwaitRemovals(). Notes are
//   taken until the folders are adopted, and are read after that.
// - One of another host's that was applied here before is in its shared tier's log. The drives'
//   record of that log is left as it was until they have caught up, in case of a crash.
// Nothing is read from the tier until all three kinds have been applied.
Result<> Latecomer::Join() {
  if (parts_.folders.empty()) KVTIER_TRY(ClaimDrives());
  if (place_.tier->empty()) KVTIER_TRY(Fill());
  while (!place_.tier->AwaitRecovery(Now() + kStopCheck)) {
    if (stopping_) return Fail(ErrorCode::kUnavailable, "the pool is closing");
  }
  KVTIER_TRY(ReplaySharedLogs());
  KVTIER_TRY(pool_.AwaitRemovals(Patience()));
  KVTIER_TRY(directories_.Adopt(parts_.folders, Patience()));
  KVTIER_TRY(ApplyNotes());
  for (Liaison& liaison : pool_.liaisons()) liaison.Record(Patience());
  return {};
}

Result<> Latecomer::ClaimDrives() {
  TierParts parts;
  directories_.Claim([&] {
    std::vector<Directory> locked;
    for (auto& drive : opener_->OpenDrives(drives_, true, Now() + kProbePatience)) {
      if (drive) {
        locked.push_back(opener_->Keep(*std::move(drive), parts));
      } else {
        parts.AddProblem(drive.error());
      }
    }
    return locked;
  });
  if (parts.folders.empty()) return Fail(ErrorCode::kIo, "{}", parts.problems);
  parts_ = std::move(parts);
  return {};
}

Result<> Latecomer::Fill() {
  // The drives may know of clears and removals that the rest of the pool has missed.
  const Result<MissedRemovals> news = directories_.NewsFrom(parts_.folders, Patience());
  KVTIER_TRY(news);
  Raise(news->cleared);
  KVTIER_TRY(ApplyMissed(*news, pool_.stack().tiers(), pool_));
  if (parts_.volumes.empty()) return Fail(ErrorCode::kIo, "there was no memory for its index");
  place_.tier->Fill(opener_->MakeTier(place_.config, std::exchange(parts_.volumes, {}),
                                      place_.behind_memory, pool_.log()));
  return {};
}

Result<> Latecomer::ReplaySharedLogs() {
  for (Liaison& liaison : pool_.liaisons()) {
    const auto backlog = liaison.BacklogOf(RecallFrom(parts_.folders, liaison.memo()), Patience());
    KVTIER_TRY(backlog);
    MissedRemovals missed;
    for (const auto& [id, digests] : backlog->removed) {
      for (const Digest& digest : digests) missed.removed.emplace_back(id, digest);
    }
    KVTIER_TRY(Apply(missed));
    for (const uint64_t id : backlog->unknown)
      place_.tier->DropScope({id, pool_.log().Generation(id)});
  }
  return place_.tier->Sync(SyncScope::kEverything, Patience());
}

Result<> Latecomer::ApplyNotes() {
  const Result<MissedRemovals> missed = directories_.MissedBy(parts_.folders, Patience());
  KVTIER_TRY(missed);
  Raise(missed->cleared);
  KVTIER_TRY(directories_.CatchUp(Patience()));
  return Apply(*missed);
}

Result<> Latecomer::Apply(const MissedRemovals& missed) {
  const std::shared_ptr<Tier> tier = place_.tier;
  return ApplyMissed(missed, {&tier, 1}, pool_);
}

void Latecomer::Raise(const Generations& generations) {
  for (const auto& [id, generation] : generations) pool_.LearnOfClear({id, generation}, Patience());
}

}  // namespace kvtier
