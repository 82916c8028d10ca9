#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "block/identity.h"

namespace kvtier {

/// The blocks that have come to some tier, or left one, since its reader last looked. Thread-safe.
class Journal {
 public:
  static constexpr size_t kMaxNotes = size_t{1} << 20;

  /// `wake` is called, under a tier's lock, for the first note after each Take().
  explicit Journal(std::function<void()> wake) : wake_(std::move(wake)) {}

  void Note(Digest digest) noexcept {
    std::unique_lock lock(mutex_);
    if (overflowed_) return;
    const bool first = digests_.empty();
    try {
      overflowed_ = digests_.size() == kMaxNotes;
      if (!overflowed_) digests_.push_back(digest);
    } catch (const std::bad_alloc&) {
      overflowed_ = true;
    }
    lock.unlock();
    if (first) wake_();
  }

  /// Nothing if there were too many to keep. The reader must then look at every block.
  std::optional<std::vector<Digest>> Take() {
    const std::scoped_lock lock(mutex_);
    std::vector<Digest> taken = std::exchange(digests_, {});
    return std::exchange(overflowed_, false) ? std::nullopt : std::optional(std::move(taken));
  }

 private:
  const std::function<void()> wake_;
  std::mutex mutex_;
  std::vector<Digest> digests_;
  bool overflowed_ = false;
};

}  // namespace kvtier
