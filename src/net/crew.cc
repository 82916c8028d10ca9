#include "net/crew.h"

#include <atomic>
#include <optional>

#include "base/error.h"
#include "base/thread.h"

namespace kvtier::net {
namespace {

/// Less than this is moved sooner than another thread wakes and asks for it.
constexpr uint64_t kMinShareBytes = 512 * kKiB;
/// A transport that is closing waits for these connects.
constexpr auto kHelperConnectTime = std::chrono::seconds(2);

/// With few cores, streams mostly take turns, and each needs more work to be worth its thread.
uint64_t BytesPerStream() {
  static const uint64_t kBytes = std::max(kMinShareBytes, 8 * kMiB / UsableCores());
  return kBytes;
}

}  // namespace

/// Helpers that start late hold it after the call has returned.
struct Crew::State {
  /// `work` and what it refers to are used only between Enter() and Leave().
  bool Enter() {
    const std::scoped_lock lock(mutex);
    if (!dismissed) ++working;
    return !dismissed;
  }

  void Leave(const Result<>& outcome) {
    const std::scoped_lock lock(mutex);
    if (!outcome && !failed.exchange(true)) error = outcome.error();
    --working;
    left.notify_all();
  }

  void Help() {
    bool entered = false;
    Result<> outcome;
    const bool survived = Survive("a transfer", [&] {
      if (dismissed) return;
      outcome = fleet.dialer.Use(peer, std::min(deadline, Now() + kHelperConnectTime),
                                 [&](Connection& connection) {
                                   entered = entered || Enter();
                                   return entered ? work(connection) : Result<>();
                                 });
    });
    if (!entered) return;
    --streams;
    Leave(survived ? outcome : tl::unexpected(Error{ErrorCode::kIo, "out of memory"}));
  }

  Fleet& fleet;
  const Peer peer;
  const Deadline deadline;
  const Dialer::Work work;
  std::atomic<uint32_t> streams = 1;
  std::atomic<bool> failed = false;
  std::atomic<bool> dismissed = false;
  std::mutex mutex{};
  std::condition_variable left{};
  uint32_t working = 0;
  std::optional<Error> error{};
};

Crew::Crew(Fleet& fleet, const Peer& peer, Deadline deadline, Dialer::Work work)
    : state_(new State{fleet, peer, deadline, std::move(work)}) {}

Crew::~Crew() { Dismiss(); }

void Crew::Dismiss() {
  std::unique_lock lock(state_->mutex);
  state_->left.wait(lock, [&] { return state_->working == 0; });
  state_->dismissed = true;
}

Result<> Crew::Run() {
  State& state = *state_;
  Result<> own = state.fleet.dialer.Use(state.peer, state.deadline, state.work);
  if (!own) state.failed = true;
  --state.streams;
  Dismiss();
  if (own && state.error) return tl::unexpected(*state.error);
  return own;
}

void Crew::Recruit(uint64_t backlog_bytes, size_t backlog_items) {
  const uint64_t worth =
      std::min<uint64_t>({backlog_bytes / BytesPerStream(), backlog_items, state_->fleet.streams});
  for (uint32_t streams = state_->streams; streams < worth; streams = state_->streams) {
    if (state_->streams.compare_exchange_strong(streams, streams + 1) &&
        !state_->fleet.threads.Post([state = state_] { state->Help(); })) {
      return;
    }
  }
}

bool Crew::failed() const { return state_->failed; }

uint64_t Crew::ShareOf(uint64_t backlog_bytes) const {
  return std::clamp(backlog_bytes / (kPipelineDepth * std::max(state_->streams.load(), 1U)),
                    kMinShareBytes, kMaxBatchBytes);
}

}  // namespace kvtier::net
