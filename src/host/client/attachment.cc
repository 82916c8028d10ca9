#include "host/client/attachment.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace kvtier {
namespace {

constexpr size_t kKeysPerWarm = 256;

tl::unexpected<Error> FailUnanswered(const Call& call) {
  if (Now() >= call.deadline())
    return Fail(ErrorCode::kTimeout, "the pool's owner did not answer in time");
  return Fail(ErrorCode::kUnavailable, "the pool's owner went away during the call");
}

/// Asks, with `request_for(first, count)`, about each run of keys.
template <typename RequestFor>
Statuses AskAbout(Keys keys, Call& call, Status unanswered, Status late, RequestFor request_for) {
  Statuses statuses;
  statuses.reserve(keys.size());
  ForEachMessage(keys, [&](size_t first, size_t count) {
    wire::Outcomes reply;
    if (!call.Ask(request_for(first, count), reply)) return false;
    if (reply.statuses.size() != count) return call.Fail();
    std::ranges::copy(reply.statuses, std::back_inserter(statuses));
    return true;
  });
  statuses.resize(keys.size(), Now() >= call.deadline() ? late : unanswered);
  return statuses;
}

}  // namespace

Attachment::Attachment(std::shared_ptr<Link> link, const Config& config)
    : Backend(config.timeouts),
      link_(std::move(link)),
      write_behind_bytes_(config.write_behind_bytes),
      hold_budget_(HoldBudgetFor(link_->welcome().memory_bytes)) {}

size_t Attachment::Lookup(Keys keys) {
  Call call(*link_, deadlines().Call(keys.size() * kKiB));
  size_t run = 0;
  ForEachMessage(keys, [&](size_t first, size_t count) {
    wire::Numbers reply;
    if (!call.Ask(
            wire::Lookup{ListOf(keys, first, count), keys.size() - first - count, call.budget_ns()},
            reply))
      return false;
    if (reply.values.size() != 1 || reply.values.front() > count) return call.Fail();
    run += reply.values.front();
    return run == first + count;
  });
  return run;
}

Statuses Attachment::Find(Keys keys, Probe probe) {
  Call call(*link_, deadlines().Call(keys.size() * kKiB));
  return AskAbout(keys, call, Status::kMiss, Status::kMiss, [&](size_t first, size_t count) {
    return wire::Find{ListOf(keys, first, count), probe, call.budget_ns()};
  });
}

void Attachment::Warm(Keys keys, const std::atomic<bool>& stop) {
  for (size_t first = 0; first < keys.size() && !stop; first += kKeysPerWarm) {
    Call call(*link_, deadlines().Flush());
    if (!call.Send(wire::Warm{ListOf(keys, first, std::min(kKeysPerWarm, keys.size() - first))}))
      return;
    // In short waits, so that closing the store need not wait for the owner.
    wire::Channel& channel = call.line().channel;
    for (wire::Done done; !channel.Receive(done, Now() + std::chrono::milliseconds(20));) {
      if (stop || Now() >= call.deadline() || channel.fault() != wire::Channel::Fault::kTimeout)
        return call.Abandon();
    }
  }
}

Statuses Attachment::Remove(Keys keys, Deadline deadline) {
  Call call(*link_, deadline);
  return AskAbout(keys, call, Status::kIoError, Status::kTimeout, [&](size_t first, size_t count) {
    return wire::Remove{ListOf(keys, first, count), call.budget_ns()};
  });
}

Result<> Attachment::Clear(Deadline deadline) {
  Call call(*link_, deadline);
  wire::Verdict verdict;
  if (!call.Ask(wire::Clear{call.budget_ns()}, verdict)) return FailUnanswered(call);
  return verdict.error ? Result<>(tl::unexpected(*verdict.error)) : Result<>();
}

Result<> Attachment::Flush() {
  // As much may be waiting for the disk as the queue's bound allows.
  Call call(*link_,
            deadlines().Flush(std::min(write_behind_bytes_, link_->welcome().memory_bytes / 2)));
  Ledger& ledger = *link_->ledger();
  const Ledger::Mark mark = ledger.BeginFlush();
  wire::Verdict verdict;
  if (!call.Ask(wire::Flush{mark.losses_seen}, verdict))
    return Fail(ErrorCode::kTimeout, "{}", FailUnanswered(call).value().message);
  return ledger.EndFlush(mark, verdict);
}

Stats Attachment::GetStats() {
  Stats stats;
  if (!Call(*link_, deadlines().Call()).Ask(wire::GetStats(), stats)) return {};
  stats.role = "attached";
  return stats;
}

void Attachment::NotePuts(std::span<const Status> statuses) {
  if (link_->welcome().writes_behind &&
      std::ranges::find(statuses, Status::kOk) != statuses.end()) {
    link_->ledger()->NotePut();
  }
}

TierPort* Attachment::Front() {
  const std::optional<uint8_t> front = link_->welcome().front_tier;
  return front ? link_->Port(*front, nullptr) : nullptr;
}

}  // namespace kvtier
