#include "api/store_impl.h"

#include <future>

#include "base/log.h"
#include "base/thread.h"

namespace kvtier {

Result<> Store::Impl::Close() {
  if (inherited()) return {};
  const std::scoped_lock once(close_mutex_);
  if (closing_.exchange(true)) return {};
  requests_->Interrupt();
  prefetcher_->Stop();
  const std::scoped_lock no_calls(calls_);
  requests_ = nullptr;
  return CatchAll([&] {
    Result<> flushed = backend_->FlushBeforeClosing();
    // Open() warned that there is no disk, and an engine that only wants to stop should not fail
    // for it.
    if (!flushed && flushed.error().code == ErrorCode::kUnavailable) {
      Warn("{}", flushed.error().message);
      flushed = {};
    }
    // What is left touches none of the caller's memory, but its threads may be stuck on a drive.
    // So another thread takes it apart, and is waited for only so long.
    const bool stuck = !flushed && flushed.error().code == ErrorCode::kTimeout;
    const Deadline deadline = stuck ? Now() : backend_->deadlines().Flush();
    const auto done = std::make_shared<std::promise<void>>();
    const std::future<void> finished = done->get_future();
    std::jthread closer = StartThread(
        "kvtier-close",
        [done, backend = std::move(backend_), prefetcher = std::move(prefetcher_)]() mutable {
          prefetcher = nullptr;
          backend = nullptr;
          done->set_value();
        });
    if (finished.wait_until(deadline) != std::future_status::ready) closer.detach();
    return flushed;
  });
}

}  // namespace kvtier
