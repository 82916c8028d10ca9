#include "cluster/node/announcer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "pool/reader_pass.h"

namespace kvtier::cluster {
namespace {

using std::chrono::milliseconds;

/// Reports are at least this far apart, so that a stream of puts shares them.
constexpr auto kPace = milliseconds(2);
/// The same for evictions and for copies of what peers have, which nobody is waiting for.
constexpr auto kLeisure = milliseconds(25);
constexpr auto kRetryPause = milliseconds(100);
constexpr auto kReportPatience = std::chrono::seconds(1);
constexpr auto kPatiencePerBlock = std::chrono::microseconds(100);
constexpr size_t kChangesPerReport = 8192;

}  // namespace

Announcer::Announcer(const Context& context, Hooks hooks)
    : context_(context), hooks_(std::move(hooks)) {}

Announcer::~Announcer() { Stop(); }

void Announcer::Start(Deadline patience) {
  for (const auto& tier : context_.pool.stack().tiers()) tier->ReportTo(&journal_);
  thread_ = StartThread("kvtier-announce", [this] { Run(); });
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, patience, [&] { return problem_.has_value(); });
  changed_.wait(lock, [&] { return problem_ || !catching_up_; });
}

bool Announcer::Stop() {
  if (!thread_.joinable()) return false;
  stopping_ = true;
  Wake();
  thread_.join();
  for (const auto& tier : context_.pool.stack().tiers()) tier->ReportTo(nullptr);
  return reachable_.exchange(false);
}

void Announcer::Leave() const {
  (void)context_.master->Leave(context_.self, Now() + kReportPatience);
}

void Announcer::Wake() {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  changed_.notify_all();
}

void Announcer::Hasten() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(hastened_, true)) changed_.notify_all();
}

void Announcer::Suspect() {
  if (reachable_.exchange(false)) Wake();
}

bool Announcer::steady() const {
  const TimePoint now = Now();
  return reachable_ && now >= steady_from_.load() && now < steady_until_.load();
}

void Announcer::Repeat(std::span<const Digest> digests) {
  for (const Digest& digest : digests) journal_.Note(digest);
}

Result<> Announcer::Flush(Deadline deadline) {
  std::unique_lock lock(mutex_);
  const uint64_t ticket = ++flushes_asked_;
  changed_.notify_all();
  if (!changed_.wait_until(lock, deadline, [&] { return flushes_tried_ >= ticket || stopping_; }))
    return Fail(ErrorCode::kTimeout, "the master has not heard of every block in time");
  if (flushes_tried_ < ticket) return Fail(ErrorCode::kUnavailable, "this node is stopping");
  const std::string problem = problem_.value_or("");
  return problem.empty() ? Result<>() : Fail(ErrorCode::kUnavailable, "{}", problem);
}

void Announcer::Run() {
  for (std::unique_lock lock(mutex_); !stopping_;) {
    const uint64_t flushes = flushes_asked_;
    woken_ = hastened_ = false;
    lock.unlock();
    const TimePoint start = Now();
    Result<> outcome = Fail(ErrorCode::kUnavailable, "this node is out of memory");
    Survive("reporting to the master", [&] { outcome = Attend(); });
    if (outcome) steady_until_ = start + 2 * heartbeat_ + kReportPatience;
    reachable_ = outcome.has_value();
    lock.lock();
    const std::string problem = outcome ? "" : outcome.error().message;
    if (std::exchange(problem_, problem).value_or("").empty() && !outcome)
      Warn("only this host's tiers serve until a master takes this node: {}", problem);
    flushes_tried_ = flushes;
    changed_.notify_all();
    const auto urgent = [&] { return stopping_ || flushes_asked_ > flushes; };
    changed_.wait_for(lock, outcome ? kPace : kRetryPause, urgent);
    if (!outcome) continue;
    changed_.wait_until(lock, next_heartbeat_, [&] { return woken_ || urgent(); });
    changed_.wait_until(lock, std::min(start + kLeisure, next_heartbeat_),
                        [&] { return hastened_ || !reachable_ || urgent(); });
  }
}

Result<> Announcer::Attend() {
  const bool heartbeat = Now() >= next_heartbeat_;
  if (heartbeat) next_heartbeat_ = Now() + heartbeat_;
  NoticeTiers();
  Collect();
  const Result<Profile> profile = hooks_.open();
  KVTIER_TRY(profile);
  const Load load = hooks_.load(heartbeat);
  Result<Receipt> receipt = Report(load);
  if (receipt && receipt->standing == Receipt::Standing::kUnknown) {
    KVTIER_TRY(Join(*profile, hooks_.load(true)));
    receipt = Report(load);
  }
  KVTIER_TRY(receipt);
  nodes_ = receipt->nodes;
  if (in_step_) return hooks_.catch_up(*receipt, false);
  // No peer is sent here for a block that was removed while this node was away.
  KVTIER_TRY(CatchUp(*receipt));
  reachable_ = true;
  receipt = Resync();
  KVTIER_TRY(receipt);
  in_step_ &= receipt->standing == Receipt::Standing::kInStep;
  return in_step_ ? Result<>() : Fail(ErrorCode::kUnavailable, "a resync did not take");
}

Result<Receipt> Announcer::Report(const Load& load) {
  while (true) {
    if (unanswered_.empty() && !changed_blocks_.empty()) {
      unanswered_ = TakeChanges();
      ++sequence_;
    }
    const Deadline deadline = Now() + kReportPatience + kPatiencePerBlock * unanswered_.size();
    Result<Receipt> receipt =
        context_.master->Report(context_.self, sequence_, unanswered_, load, deadline);
    KVTIER_TRY(receipt);
    unanswered_.clear();
    in_step_ &= receipt->standing == Receipt::Standing::kInStep;
    if (!in_step_) changed_blocks_.clear();
    if (changed_blocks_.empty()) return receipt;
  }
}

Result<> Announcer::Join(const Profile& profile, const Load& load) {
  const auto join = [&](bool displace) {
    return context_.master->Join(profile, load, displace, Now() + kReportPatience);
  };
  Result<Terms> terms = join(false);
  if (const std::optional<Peer> holder = terms ? terms->holder : std::nullopt) {
    if (context_.IsAlive(*holder)) {
      return Fail(ErrorCode::kConfig,
                  "the node at {} is called \"{}\" too; give each its own cluster.node_id",
                  holder->address, holder->id);
    }
    terms = join(true);
  }
  KVTIER_TRY(terms);
  heartbeat_ = std::max(terms->heartbeat, 10 * kPace);
  next_heartbeat_ = Now() + heartbeat_;
  if (resyncs_.value() > 0) steady_from_ = next_heartbeat_ + kReportPatience / 2;
  placement_ = terms->placement;
  affinity_ = terms->affinity;
  return {};
}

Result<> Announcer::CatchUp(const Receipt& receipt) {
  const auto set = [&](bool catching_up) {
    const std::scoped_lock lock(mutex_);
    catching_up_ = catching_up;
    changed_.notify_all();
  };
  set(true);
  const AtExit end([&] { set(false); });
  return hooks_.catch_up(receipt, true);
}

Result<Receipt> Announcer::Resync() {
  resyncs_.Add();
  Collect();
  changed_blocks_.clear();
  in_step_ = true;  // Unless the journal overflows meanwhile.
  uint64_t count = 0;
  for (const auto& tier : context_.pool.stack().tiers()) count += tier->Stats().blocks;
  Walk walk(context_.pool.stack());
  std::vector<Departure> blocks;
  // Changes go along, so that new puts do not wait for the end of a long walk.
  const auto parts = [&]() -> std::optional<std::vector<Holding>> {
    Collect();
    if (stopping_ || !walk.Next(blocks)) return std::nullopt;
    std::vector<Holding> part = HoldingsOf(DigestsOf(blocks));
    std::ranges::copy(TakeChanges(), std::back_inserter(part));
    return part;
  };
  const Deadline deadline = Now() + 3 * kReportPatience + kPatiencePerBlock * count;
  Result<Receipt> receipt = context_.master->Resync(context_.self, ++sequence_, parts, deadline);
  in_step_ &= receipt.has_value();
  // A block that moved up during the walk was passed over, and is among these.
  return in_step_ && !changed_blocks_.empty() ? Report(hooks_.load(false)) : receipt;
}

void Announcer::Collect() {
  const std::optional<std::vector<Digest>> noted = journal_.Take();
  if (noted) std::ranges::copy(*noted, std::back_inserter(changed_blocks_));
  in_step_ &= noted && changed_blocks_.size() <= Journal::kMaxNotes;
  if (!in_step_) changed_blocks_ = std::vector<Digest>();
}

std::vector<Holding> Announcer::TakeChanges() {
  const size_t kept = changed_blocks_.size() - std::min(changed_blocks_.size(), kChangesPerReport);
  std::vector<Holding> changes = HoldingsOf(std::span(changed_blocks_).subspan(kept));
  changed_blocks_.resize(kept);
  return changes;
}

std::vector<Holding> Announcer::HoldingsOf(std::span<const Digest> digests) const {
  std::vector<Holding> holdings(digests.size());
  for (const auto& tier : context_.pool.stack().tiers()) {
    const TierBit bit = tier->persistent() ? kOnDisk : tier->gpu() != nullptr ? kInGpu : kInMemory;
    std::vector<uint8_t> found(digests.size());
    if (!context_.pool.stack().bypassed()) tier->Find(digests, found, Probe::kPeek);
    for (size_t i = 0; i < digests.size(); ++i) {
      holdings[i].digest = digests[i];
      if (found[i] != 0) holdings[i].tiers |= bit;
    }
  }
  return holdings;
}

/// The blocks of a drive that goes out of use, or comes back, change with no note in the journal.
void Announcer::NoticeTiers() {
  std::string states = context_.pool.stack().bypassed() ? "bypassed" : "";
  for (const auto& tier : context_.pool.stack().tiers()) {
    const std::string state = tier->disabled() ? "disabled" : tier->Stats().state;
    states += state == "recovering" ? "ready" : state;
  }
  in_step_ &= std::exchange(tier_states_, states) == states;
}

void Announcer::FillStats(ClusterStats& stats) {
  stats.master = context_.master->address();
  stats.resyncs = resyncs_.value();
  const std::scoped_lock lock(mutex_);
  stats.reason = problem_.value_or("");
  stats.state = !problem_ ? "joining" : stats.reason.empty() ? "joined" : "alone";
  stats.nodes = stats.state == "joined" ? nodes_.load() : 1;
}

}  // namespace kvtier::cluster
