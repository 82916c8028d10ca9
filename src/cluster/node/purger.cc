#include "cluster/node/purger.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"

namespace kvtier::cluster {
namespace {

/// The file, on each drive, with its place in the log.
constexpr const char* kMemo = "cluster-removals";
constexpr size_t kDigestsPerQuestion = 16384;
/// For a master or a peer, within the longer deadline of a removal.
constexpr auto kAnswerPatience = std::chrono::seconds(5);
constexpr int kMaxRounds = 4;

Deadline Soon(Deadline deadline) { return std::min(deadline, Now() + kAnswerPatience); }

tl::unexpected<Error> FailBusy() {
  return Fail(ErrorCode::kTimeout, "an earlier removal is still waiting for a drive");
}

}  // namespace

Purger::Purger(const Context& context,
               std::function<bool(std::span<const Digest>, Deadline)> quiesce)
    : context_(context), quiesce_(std::move(quiesce)) {
  std::istringstream(context.pool.log().Recall(kMemo, Now() + kAnswerPatience).value_or("")) >>
      seen_.epoch >> seen_.number;
}

Result<std::vector<Peer>> Purger::Others(Deadline deadline) const {
  const auto nodes = context_.master->ListNodes(false, Soon(deadline));
  KVTIER_TRY(nodes);
  std::vector<Peer> peers;
  for (const NodeRecord& node : *nodes) {
    const Peer& peer = node.profile.peer;
    if (peer.id != context_.self.id && peer.incarnation != 0) peers.push_back(peer);
  }
  return peers;
}

Result<> Purger::TellAll(std::vector<Peer>& peers, const Question& question, Deadline deadline,
                         const std::function<void(const Answer&)>& heard) const {
  std::mutex mutex;
  std::vector<Peer> reached;
  std::vector<std::string> problems;
  context_.workers->ParallelFor(peers.size(), [&](size_t i) {
    const Result<Answer> answer = context_.Ask(peers[i], question, Soon(deadline));
    const std::scoped_lock lock(mutex);
    if (answer && answer->error.empty()) {
      reached.push_back(peers[i]);
      heard(*answer);
    } else {
      problems.push_back(fmt::format("node \"{}\" ({})", peers[i].id,
                                     answer ? answer->error : answer.error().message));
    }
  });
  peers = std::move(reached);
  if (problems.empty()) return {};
  constexpr size_t kNamed = 8;
  return Fail(
      ErrorCode::kIo, "it has yet to reach {}{}",
      fmt::join(std::span(problems).first(std::min(problems.size(), kNamed)), ", "),
      problems.size() > kNamed ? fmt::format(" and {} more", problems.size() - kNamed) : "");
}

Result<> Purger::Remove(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
                        Deadline deadline) {
  quiesce_(digests, deadline);
  std::vector<Question> questions;
  for (size_t first = 0; first < digests.size(); first += kDigestsPerQuestion) {
    const auto some = digests.subspan(first, std::min(kDigestsPerQuestion, digests.size() - first));
    const Result<LogPlace> place = context_.master->PostRemoval(stamp, some, Soon(deadline));
    KVTIER_TRY(place);
    const auto lock = LockBy(mutex_, deadline);
    if (!lock) return FailBusy();
    NoteApplied(*place, deadline);
    questions.push_back({.kind = Question::kRemove,
                         .stamp = stamp,
                         .place = *place,
                         .digests = {some.begin(), some.end()}});
  }
  // A node that joins after this finds them in the log.
  Result<std::vector<Peer>> peers = Others(deadline);
  KVTIER_TRY(peers);
  Result<> outcome;
  for (Question& question : questions) {
    const size_t count = question.digests.size();
    if (auto done = RemoveSome(*peers, std::move(question), found.first(count), deadline); !done)
      outcome = done;
    found = found.subspan(count);
  }
  return outcome;
}

/// A node that has been told may still fetch a copy from one that has not. That one then finds the
/// block, so it is over after a round in which nobody does.
Result<> Purger::RemoveSome(std::vector<Peer>& peers, Question question, std::span<uint8_t> found,
                            Deadline deadline) {
  Result<> outcome;
  bool again = true;
  for (int round = 0; round < kMaxRounds && std::exchange(again, false); ++round) {
    const auto heard = [&](const Answer& answer) {
      again |= answer.was_sending;
      for (size_t i = 0; i < std::min(found.size(), answer.found.size()); ++i) {
        if (answer.found[i] == 0) continue;
        found[i] = 1;
        again = true;
      }
    };
    // A peer's replica may have come here since this host's own removal.
    if (round > 0) heard(Obey(question, deadline));
    if (auto told = TellAll(peers, question, deadline, heard); !told) outcome = told;
  }
  return outcome;
}

Result<> Purger::Clear(uint64_t scope_id, Deadline deadline) {
  KVTIER_TRY(ExchangeGenerations(deadline));
  Result<std::vector<Peer>> peers = Others(deadline);
  KVTIER_TRY(peers);
  const ScopeStamp raised{scope_id, context_.pool.log().Generation(scope_id)};
  return TellAll(*peers, {.kind = Question::kClear, .stamp = raised}, deadline,
                 [](const Answer&) {});
}

Result<> Purger::ExchangeGenerations(Deadline deadline) {
  const Result<Generations> all =
      context_.master->MergeGenerations(context_.pool.log().AllGenerations(), Soon(deadline));
  KVTIER_TRY(all);
  const auto lock = LockBy(mutex_, deadline);
  if (!lock) return FailBusy();
  for (const auto& [id, generation] : *all) context_.pool.LearnOfClear({id, generation}, deadline);
  return {};
}

Answer Purger::Obey(const Question& question, Deadline deadline) {
  Answer answer{.found = std::vector<uint8_t>(question.digests.size())};
  Result<> done;
  if (const auto lock = LockBy(mutex_, deadline); !lock) {
    done = FailBusy();
  } else if (question.kind == Question::kClear) {
    context_.pool.LearnOfClear(question.stamp, deadline);
  } else {
    done = Apply(question.stamp, question.digests, answer.found, deadline);
    if (done) NoteApplied(question.place, deadline);
    for (size_t i = 0; i < answer.found.size(); ++i)
      answer.found[i] |= unreported_.erase(question.digests[i]);
  }
  if (question.kind == Question::kRemove) answer.was_sending = quiesce_(question.digests, deadline);
  if (!done) answer.error = done.error().message;
  return answer;
}

Result<> Purger::Apply(ScopeStamp stamp, std::span<const Digest> digests, std::span<uint8_t> found,
                       Deadline deadline) {
  Pool& pool = context_.pool;
  const auto under_way = pool.BeginRemoval();
  const Removals::Removal removal(pool.stack().removals(), digests);
  KVTIER_TRY(pool.stack().AwaitRecovery(deadline));
  return pool.RemoveLocally(stamp, digests, found, deadline);
}

void Purger::NoteApplied(LogPlace place, Deadline deadline) {
  if (place.epoch == seen_.epoch && place.number <= seen_.number) return;
  applied_.insert(place);
  Advance(place.number == 1 ? LogPlace{place.epoch, 0} : seen_, deadline);
}

void Purger::Advance(LogPlace seen, Deadline deadline) {
  while (applied_.contains({seen.epoch, seen.number + 1})) ++seen.number;
  if (seen == seen_) return;
  std::erase_if(applied_, [&](LogPlace place) {
    return place.epoch != seen.epoch || place.number <= seen.number;
  });
  {
    const std::scoped_lock lock(seen_mutex_);
    seen_ = seen;
  }
  // Without it a restart removes the keys once more, which costs only misses.
  (void)context_.pool.log().Remember(kMemo, fmt::format("{} {}\n", seen.epoch, seen.number),
                                     deadline);
}

bool Purger::Behind(const Receipt& receipt) {
  const LogPlace last = receipt.last_removal;
  const std::scoped_lock lock(seen_mutex_);
  return last.number > (last.epoch == seen_.epoch ? seen_.number : 0);
}

Result<> Purger::CatchUp(const Receipt& receipt, bool now) {
  const auto misses_clears = [this, receipt] {
    return receipt.generations_hash != HashOf(context_.pool.log().AllGenerations());
  };
  const auto follow = [=, this]() -> Result<> {
    const Deadline deadline = Deadlines(context_.pool.timeouts()).Flush();
    if (misses_clears()) KVTIER_TRY(ExchangeGenerations(deadline));
    return Behind(receipt) ? ApplyLog(receipt.last_removal, !now, deadline) : Result<>();
  };
  if (now) return follow();
  if ((!misses_clears() && !Behind(receipt)) || queued_.exchange(true)) return {};
  // Off the announcer's thread, since a slow drive must not stop the heartbeat.
  if (!follower_.Post([this, follow] {
        Survive("catching up on removals", [&] { (void)follow(); });
        queued_ = false;
      }))
    queued_ = false;
  return {};
}

Result<> Purger::ApplyLog(LogPlace last, bool asked_soon, Deadline deadline) {
  KVTIER_TRY(context_.pool.stack().AwaitRecovery(deadline));
  const auto lock = LockBy(mutex_, deadline);
  if (!lock) return FailBusy();
  while (Behind({.last_removal = last})) {
    const Result<Backlog> backlog = context_.master->ListRemovals(seen_, Soon(deadline));
    KVTIER_TRY(backlog);
    Apply(*backlog, asked_soon, deadline);
    const LogPlace reached = backlog->removals.empty() ? last : backlog->removals.back().place;
    Advance(reached, deadline);
    if (reached.epoch != last.epoch) break;  // The log has started again meanwhile.
  }
  return {};
}

void Purger::Apply(const Backlog& backlog, bool asked_soon, Deadline deadline) {
  Pool& pool = context_.pool;
  Result<> saved;
  for (const uint64_t id : backlog.forgotten) {
    for (const auto& tier : pool.stack().tiers()) tier->DropScope({id, pool.log().Generation(id)});
  }
  if (!backlog.forgotten.empty()) saved = pool.stack().Sync(SyncScope::kEverything, deadline);
  std::map<ScopeStamp, std::vector<Digest>> by_scope;
  for (const Removal& removal : backlog.removals) {
    if (!applied_.contains(removal.place))
      std::ranges::copy(removal.digests, std::back_inserter(by_scope[removal.stamp]));
  }
  for (const auto& [stamp, digests] : by_scope) {
    std::vector<uint8_t> found(digests.size());
    if (auto done = Apply(stamp, digests, found, deadline); !done) saved = done;
    if (unreported_.size() > kMaxBlocksPerCall) unreported_.clear();
    for (size_t i = 0; i < digests.size(); ++i) {
      if (asked_soon && found[i] != 0) unreported_.insert(digests[i]);
    }
    quiesce_(digests, deadline);
  }
  if (!saved) Warn("another node's removal was not saved: {}", saved.error().message);
}

}  // namespace kvtier::cluster
