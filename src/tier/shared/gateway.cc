#include "tier/shared/gateway.h"

#include <future>
#include <utility>

#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/stage_timer.h"
#include "base/thread.h"

namespace kvtier {
namespace {

constexpr size_t kControlThreads = 16;
constexpr size_t kChoreThreads = 2;
/// How soon a waiting call notices that the store has been taken out of use.
constexpr auto kGlance = std::chrono::milliseconds(20);
constexpr int kFirstBarStalls = 8;
constexpr auto kFarewell = std::chrono::milliseconds(500);

}  // namespace

Gateway::Gateway(std::string name, std::unique_ptr<ObjectStore> store, uint32_t parallelism,
                 BreakerConfig breaker, std::chrono::nanoseconds stall, Clock clock)
    : name_(std::move(name)),
      stall_(stall),
      longest_bar_(Seconds(breaker.open_s)),
      site_(new Site{std::move(store)}),
      breaker_(fmt::format("tier \"{}\"", name_), breaker, std::move(clock)) {
  site_->crews = {std::make_unique<Crew>(*site_->store, "kvtier-ask", parallelism),
                  std::make_unique<Crew>(*site_->store, "kvtier-fetch", parallelism),
                  std::make_unique<Crew>(*site_->store, "kvtier-publish", parallelism),
                  std::make_unique<Crew>(*site_->store, "kvtier-control", kControlThreads),
                  std::make_unique<Crew>(*site_->store, "kvtier-chores", kChoreThreads)};
}

Gateway::~Gateway() {
  Stop();
  const auto gone = std::make_shared<std::promise<void>>();
  const bool started = Survive("closing a shared tier", [&] {
    const std::future<void> ended = gone->get_future();
    std::jthread closer = StartThread("kvtier-closer", [site = site_, gone] {
      for (std::unique_ptr<Crew>& crew : site->crews) crew = nullptr;
      site->store = nullptr;  // Even closing a descriptor may hang.
      gone->set_value();
    });
    if (ended.wait_for(kFarewell) != std::future_status::ready) closer.detach();
  });
  if (!started) Abandon(std::move(site_));
}

Result<> Gateway::Run(Lane lane, size_t count, Deadline deadline, Step step) {
  const auto fail_unusable = [&] {
    return Fail(ErrorCode::kIo, "tier \"{}\" is out of use: {}", name_, Reason());
  };
  const auto fail_late = [&] {
    return Fail(ErrorCode::kTimeout, "tier \"{}\" did not answer in time", name_);
  };
  if (count == 0) return {};
  if (!Serves(lane)) return fail_unusable();
  const TimePoint start = Now();
  if (start >= deadline) return fail_late();

  const StageTimer stage(Stage::kNetwork);
  Crew& crew = *site_->crews[Index(lane)];
  const auto errand = std::make_shared<Errand>(crew, deadline);
  const auto shared_step = std::make_shared<Step>(std::move(step));
  const bool posted = Survive("using a shared tier", [&] {
    for (size_t i = 0; i < count; ++i)
      errand->Add([i, shared_step](Errand& own) { return (*shared_step)(i, own); });
  });
  while (posted && !errand->Await(std::min(deadline, Now() + kGlance)) && Now() < deadline &&
         Serves(lane)) {
  }
  const Errand::Tally tally = errand->Leave();
  requests_[Index(lane)].Add(tally.steps);
  failures_.Add(tally.failures);

  if (lane != Lane::kControl && lane != Lane::kChores) {
    breaker_.Record(tally.steps, tally.failures,
                    tally.outcome ? "" : tally.outcome.error().message);
    if (breaker_.open()) admitted_ = false;
    const bool whole = tally.finished && tally.outcome;
    if (!whole && Now() - start >= stall_ && crew.last_success.load() < start && Serves(lane))
      NoteStall(tally.outcome ? "it does not answer" : tally.outcome.error().message);
  }
  KVTIER_TRY(tally.outcome);
  if (tally.finished && posted) return {};
  return Now() >= deadline ? fail_late() : fail_unusable();
}

/// A store may pass its probes and still stall on blocks, and each stall costs some call its whole
/// deadline. So one that soon stalls again is kept out for longer each time.
void Gateway::NoteStall(const std::string& reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (!admitted_.exchange(false)) return;
    const bool relapse = Now() < barred_until_.load() + longest_bar_;
    bar_ = relapse ? std::min(std::max(2 * bar_, kFirstBarStalls * stall_), longest_bar_)
                   : std::chrono::nanoseconds();
    barred_until_ = Now() + bar_;
  }
  Exclude(reason);
}

void Gateway::Admit() {
  const std::scoped_lock lock(mutex_);
  if (barred()) return;
  if (!admitted_.exchange(true) && !reason_.empty()) Warn("tier \"{}\" is in use again", name_);
  ever_admitted_ = true;
  reason_.clear();
}

void Gateway::Exclude(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  admitted_ = false;
  if (reason_.empty()) Warn("tier \"{}\" is skipped until it passes a probe: {}", name_, reason);
  reason_ = reason;
}

std::string Gateway::Reason() {
  if (stopped_) return "the store is closing";
  if (breaker_.open()) return breaker_.Reason();
  const std::scoped_lock lock(mutex_);
  return reason_.empty() ? "it is being probed" : reason_;
}

void Gateway::Stop() {
  if (!stopped_.exchange(true)) site_->store->Cancel();
}

void Gateway::Rest() {
  for (const std::unique_ptr<Crew>& crew : site_->crews) crew->staging.Rest();
}

}  // namespace kvtier
