#include "tier/shared/errand.h"

#include <utility>

#include "base/error.h"
#include "base/thread.h"

namespace kvtier {

void Errand::Add(Step step) {
  {
    const std::scoped_lock lock(mutex_);
    ++added_;
  }
  const bool posted = crew_.threads.Post([self = shared_from_this(), step = std::move(step)] {
    if (!self->attended_) return;
    Result<> outcome;
    if (!Survive("using a shared tier", [&] { outcome = step(*self); }))
      outcome = Fail(ErrorCode::kIo, "out of memory");
    if (outcome && self->attended_) self->crew_.last_success = Now();
    self->End(outcome);
  });
  if (!posted) End(Fail(ErrorCode::kIo, "no thread can be started"));
}

void Errand::End(const Result<>& outcome) {
  const std::scoped_lock lock(mutex_);
  if (!outcome && tally_.outcome) tally_.outcome = outcome;
  // Running out of time says little of the store, since the step may have begun a moment before.
  if (!outcome && outcome.error().code != ErrorCode::kTimeout) ++tally_.failures;
  if (++tally_.steps == added_) ended_.notify_one();
}

bool Errand::Await(Deadline until) {
  std::unique_lock lock(mutex_);
  return ended_.wait_until(lock, until, [&] { return tally_.steps == added_; });
}

Errand::Tally Errand::Leave() {
  Tally tally;
  {
    const std::scoped_lock lock(mutex_);
    tally = tally_;
    tally.finished = tally_.steps == added_;
  }
  attended_ = false;
  const std::scoped_lock gate(gate_);
  return tally;
}

}  // namespace kvtier
