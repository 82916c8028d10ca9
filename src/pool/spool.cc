#include "pool/spool.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

namespace kvtier {

/// What callers and the writer share. The writer may outlive the spool, if its disk hangs.
class Spool::Shared {
 public:
  explicit Shared(std::unique_ptr<SpoolSink> sink) : sink_(std::move(sink)) {
    waiting_.reserve(kBufferBytes);
  }

  [[nodiscard]] bool ended() const { return ended_.load(std::memory_order_relaxed); }

  void Add(std::span<const std::byte> record) {
    const std::scoped_lock lock(mutex_);
    const size_t before = waiting_.size();
    if (ended() || before + record.size() > kBufferBytes) {
      ++dropped_;
      return;
    }
    waiting_.insert(waiting_.end(), record.begin(), record.end());
    ++waiting_calls_;
    if (before < kWakeBytes && waiting_.size() >= kWakeBytes) changed_.notify_all();
  }

  void Write() {
    using enum SpoolSink::Opening;
    std::vector<std::byte> batch;
    batch.reserve(kBufferBytes);
    SpoolSink::Opening state = sink_->Open();
    for (bool last = false; !last && state != kNever;) {
      std::unique_lock lock(mutex_);
      busy_since_.reset();
      changed_.wait_for(lock, kWritePeriod, [&] {
        return closing_ || (state == kOpen && waiting_.size() >= kWakeBytes);
      });
      last = closing_;
      busy_since_ = Now();
      lock.unlock();
      if (state == kLater) state = sink_->Open();
      if (state == kOpen && !WriteBatch(batch)) break;
    }
    sink_.reset();
    const std::scoped_lock lock(mutex_);
    ended_ = true;
    waiting_ = std::vector<std::byte>();
    changed_.notify_all();
  }

  /// False if the writer is stuck.
  bool Close() {
    std::unique_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
    return changed_.wait_until(lock, busy_since_.value_or(Now()) + kClosePatience,
                               [&] { return ended(); });
  }

 private:
  static constexpr uint64_t kWakeBytes = kMiB;
  static constexpr auto kWritePeriod = std::chrono::milliseconds(100);
  static constexpr auto kClosePatience = std::chrono::seconds(1);

  bool WriteBatch(std::vector<std::byte>& batch) {
    batch.clear();
    std::unique_lock lock(mutex_);
    batch.swap(waiting_);
    const uint64_t calls = std::exchange(waiting_calls_, 0);
    const uint64_t dropped = std::exchange(dropped_, 0);
    lock.unlock();
    return sink_->Write(batch, calls, dropped);
  }

  std::unique_ptr<SpoolSink> sink_;  // The writer's own.
  std::atomic<bool> ended_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::byte> waiting_;
  uint64_t waiting_calls_ = 0;
  uint64_t dropped_ = 0;
  bool closing_ = false;
  std::optional<TimePoint> busy_since_ = Now();
};

Spool::Spool(std::unique_ptr<SpoolSink> sink)
    : shared_(std::make_shared<Shared>(std::move(sink))),
      writer_(StartThread("kvtier-record", [shared = shared_] { shared->Write(); })) {}

Spool::~Spool() {
  if (shared_->Close()) return;
  Warn("the recording's disk does not answer, so its last calls may be missing");
  writer_.detach();
}

bool Spool::ended() const { return shared_->ended(); }

void Spool::Add(std::span<const std::byte> record) { shared_->Add(record); }

}  // namespace kvtier
