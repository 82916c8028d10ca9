#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "host/protocol/messages.h"

namespace kvtier {

/// Whether the puts that one owner acknowledged to a store are durable. Thread-safe.
class Ledger {
 public:
  /// How things stood when a flush began.
  struct Mark {
    uint64_t puts;
    uint64_t losses_seen;
  };

  void NotePut() {
    const std::scoped_lock lock(mutex_);
    ++puts_;
  }
  [[nodiscard]] bool unflushed() {
    const std::scoped_lock lock(mutex_);
    return puts_ > flushed_;
  }

  Mark BeginFlush() {
    const std::scoped_lock lock(mutex_);
    return {puts_, losses_seen_};
  }
  Result<> EndFlush(Mark mark, const wire::Verdict& verdict) {
    const std::scoped_lock lock(mutex_);
    losses_seen_ = std::max(losses_seen_, verdict.losses);
    if (!verdict.error || verdict.error->code != ErrorCode::kTimeout)
      flushed_ = std::max(flushed_, mark.puts);
    return verdict.error ? Result<>(tl::unexpected(*verdict.error)) : Result<>();
  }

  void NoteFarewell(const wire::Verdict& verdict) {
    const std::scoped_lock lock(mutex_);
    farewell_ = verdict;
  }
  /// Once the owner has gone: fails, once, if it may have taken puts with it.
  Result<> Settle() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(flushed_, puts_) == puts_) return {};
    if (farewell_ && !farewell_->error && farewell_->losses == losses_seen_) return {};
    if (farewell_ && farewell_->error && farewell_->error->code != ErrorCode::kTimeout) {
      return tl::unexpected(*farewell_->error);
    }
    return Fail(ErrorCode::kIo,
                "the pool's owner went away without flushing, so blocks that were put since the "
                "last flush may be lost");
  }

 private:
  std::mutex mutex_;
  uint64_t puts_ = 0;
  uint64_t flushed_ = 0;
  uint64_t losses_seen_ = 0;
  std::optional<wire::Verdict> farewell_;
};

}  // namespace kvtier
