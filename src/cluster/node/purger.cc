#include "cluster/node/purger.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"

namespace kvtier::cluster {
namespace {

constexpr size_t kDigestsPerQuestion = 16384;
/// For a master or a peer, within the longer deadline of a removal.
constexpr auto kAnswerPatience = std::chrono::seconds(5);
constexpr int kMaxRounds = 4;

Deadline Soon(Deadline deadline) { return std::min(deadline, Now() + kAnswerPatience); }

tl::unexpected<Error> FailBusy() {
  return Fail(ErrorCode::kTimeout, "an earlier removal is still waiting for a drive");
}

size_t SkippedTiersOf(Pool& pool) {
  return std::ranges::count_if(pool.stack().tiers(), &Tier::skipped);
}

}  // namespace

Purger::Purger(const Context& context,
               std::function<bool(std::span<const Digest>, Deadline)> quiesce)
    : context_(context),
      quiesce_(std::move(quiesce)),
      bookmark_(context.pool.log(), Now() + kAnswerPatience),
      skipped_tiers_(SkippedTiersOf(context.pool)) {}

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
    questions.push_back({.kind = Question::kRemove,
                         .stamp = stamp,
                         .place = *place,
                         .digests = {some.begin(), some.end()}});
    NoteApplied(questions.back(), deadline);
  }
  // A node that joins after this finds them in the log.
  Result<std::vector<Peer>> peers = Others(deadline);
  KVTIER_TRY(peers);
  Result<> outcome;
  for (const Question& question : questions) {
    const size_t count = question.digests.size();
    if (auto done = RemoveSome(*peers, question, found.first(count), deadline); !done)
      outcome = done;
    found = found.subspan(count);
  }
  return outcome;
}

/// A node that has been told may still fetch a copy from one that has not. That one then finds the
/// block, so it is over after a round in which nobody does. The first does not count, since it may
/// have evicted the block in between.
Result<> Purger::RemoveSome(std::vector<Peer>& peers, const Question& question,
                            std::span<uint8_t> found, Deadline deadline) {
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
    again |= round == 0;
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
    if (done) NoteApplied(question, deadline);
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

void Purger::NoteApplied(const Question& removal, Deadline deadline) {
  bookmark_.NoteRemoval(removal.place, removal.stamp.id);
  bookmark_.Save(deadline);
}

Result<> Purger::CatchUp(const Receipt& receipt, bool now) {
  const LogPlace last = receipt.last_removal;
  const auto misses_clears = [this, hash = receipt.generations_hash] {
    return hash != HashOf(context_.pool.log().AllGenerations());
  };
  const auto has_reminders = [=, this] { return !bookmark_.RemindersFor(last.epoch).empty(); };
  const auto follow = [=, this]() -> Result<> {
    const Deadline deadline = Deadlines(context_.pool.timeouts()).Flush();
    if (misses_clears()) KVTIER_TRY(ExchangeGenerations(deadline));
    KVTIER_TRY(NoticeLateTiers(deadline));
    if (bookmark_.Behind(last)) KVTIER_TRY(ApplyLog(last, !now, deadline));
    return has_reminders() ? Remind(last.epoch, deadline) : Result<>();
  };
  if (now) return follow();
  if (!misses_clears() && !bookmark_.Behind(last) && !has_reminders()) return {};
  if (queued_.exchange(true)) return {};
  // Off the announcer's thread, since a slow drive must not stop the heartbeat.
  if (!follower_.Post([this, follow] {
        Survive("catching up on removals", [&] { (void)follow(); });
        queued_ = false;
      }))
    queued_ = false;
  return {};
}

Result<> Purger::NoticeLateTiers(Deadline deadline) {
  const size_t skipped = SkippedTiersOf(context_.pool);
  if (skipped == skipped_tiers_) return {};
  const auto lock = LockBy(mutex_, deadline);
  if (!lock) return FailBusy();
  skipped_tiers_ = skipped;
  bookmark_.Rewind();
  return {};
}

Result<> Purger::ApplyLog(LogPlace last, bool asked_soon, Deadline deadline) {
  KVTIER_TRY(context_.pool.stack().AwaitRecovery(deadline));
  const auto lock = LockBy(mutex_, deadline);
  if (!lock) return FailBusy();
  while (bookmark_.Behind(last)) {
    const Result<Backlog> backlog = context_.master->ListRemovals(bookmark_.seen(), Soon(deadline));
    KVTIER_TRY(backlog);
    if (const Result<> saved = Apply(*backlog, asked_soon, deadline); !saved) {
      Warn("another node's removal was not saved: {}", saved.error().message);
      bookmark_.Hold();
    }
    const LogPlace reached = backlog->removals.empty() ? last : backlog->removals.back().place;
    bookmark_.NotePage(*backlog, reached);
    bookmark_.Save(deadline);
    if (reached.epoch != last.epoch) break;  // The log has started again meanwhile.
  }
  return {};
}

Result<> Purger::Remind(uint64_t epoch, Deadline deadline) {
  const auto lock = LockBy(mutex_, deadline);
  if (!lock) return FailBusy();
  for (Removal& reminder : bookmark_.RemindersFor(epoch)) {
    const Result<LogPlace> place =
        context_.master->PostRemoval(reminder.stamp, reminder.digests, Soon(deadline));
    KVTIER_TRY(place);
    reminder.place = *place;
    bookmark_.NoteReminder(reminder);
  }
  bookmark_.Save(deadline);
  return {};
}

Result<> Purger::Apply(const Backlog& backlog, bool asked_soon, Deadline deadline) {
  std::vector<uint64_t> unknown = backlog.forgotten;
  std::map<ScopeStamp, std::vector<Digest>> by_scope;
  for (const Removal& entry : backlog.removals) {
    if (Bookmark::IsReminder(entry)) {
      if (bookmark_.Missed(entry)) unknown.push_back(entry.stamp.id);
    } else if (!bookmark_.Applied(entry.place)) {
      std::ranges::copy(entry.digests, std::back_inserter(by_scope[entry.stamp]));
    }
  }
  Result<> saved = unknown.empty() ? Result<>() : DropScopes(unknown, deadline);
  for (const auto& [stamp, digests] : by_scope) {
    std::vector<uint8_t> found(digests.size());
    if (auto done = Apply(stamp, digests, found, deadline); !done) saved = done;
    if (unreported_.size() > kMaxBlocksPerCall) unreported_.clear();
    for (size_t i = 0; i < digests.size(); ++i) {
      if (asked_soon && found[i] != 0) unreported_.insert(digests[i]);
    }
    quiesce_(digests, deadline);
  }
  return saved;
}

Result<> Purger::DropScopes(std::span<const uint64_t> ids, Deadline deadline) {
  Pool& pool = context_.pool;
  const bool whole = SkippedTiersOf(pool) == 0;
  for (const uint64_t id : ids) {
    for (const auto& tier : pool.stack().tiers()) tier->DropScope({id, pool.log().Generation(id)});
  }
  KVTIER_TRY(pool.stack().Sync(SyncScope::kEverything, deadline));
  return whole ? Result<>() : Fail(ErrorCode::kIo, "a tier is skipped");
}

}  // namespace kvtier::cluster
