#include "pool/recorder.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/thread.h"
#include "pool/recording_file.h"
#include "pool/recording_format.h"

namespace kvtier {
namespace recording {
namespace {

/// Callers fill one buffer of this size while the other is written.
constexpr uint64_t kBufferBytes = kMaxRecordBytes;
constexpr uint64_t kWakeBytes = kMiB;
constexpr auto kWritePeriod = std::chrono::milliseconds(100);
constexpr auto kClosePatience = std::chrono::seconds(1);
/// The last owner lets go of the file a moment after it has let go of the pool.
constexpr auto kLockPatience = std::chrono::seconds(3);

using Bytes = std::vector<std::byte>;

/// The blocks at the front that one Run describes.
Run RunAt(std::span<const CalledBlock> blocks) {
  const CalledBlock& first = blocks.front();
  const bool chained = blocks.size() > 1 && blocks[1].parent == first.digest;
  uint32_t count = 1;
  while (count < blocks.size() && blocks[count].size == first.size &&
         blocks[count].status == first.status &&
         blocks[count].parent == (chained ? blocks[count - 1].digest : first.parent)) {
    ++count;
  }
  return {count, static_cast<uint16_t>(first.status), static_cast<uint16_t>(chained), first.size,
          first.parent.low};
}

void AddRecord(Bytes& out, Head head, std::span<const CalledBlock> blocks = {}) {
  const size_t start = out.size();
  out.reserve(start + kMinRecordBytes + 2 * sizeof(Run) + blocks.size() * sizeof(uint64_t));
  out.resize(start + sizeof(Head));
  while (!blocks.empty()) {
    const Run run = RunAt(blocks);
    const size_t end = out.size();
    out.resize(end + sizeof(Run) + run.count * sizeof(uint64_t));
    std::byte* at = Emit(&out[end], run);
    for (const CalledBlock& block : blocks.first(run.count)) at = Emit(at, block.digest.low);
    blocks = blocks.subspan(run.count);
  }
  out.resize(out.size() + sizeof(uint64_t));
  head.bytes = static_cast<uint32_t>(out.size() - start);
  Emit(&out[start], head);
  SealWithCrc(std::span(out).subspan(start));
}

/// What callers and the writer share. The writer may outlive the pool, if its disk hangs.
class Spool {
 public:
  explicit Spool(RecordingConfig config) : config_(std::move(config)) {
    waiting_.reserve(kBufferBytes);
    batch_.reserve(kBufferBytes);
  }

  void Add(const ObservedCall& call) {
    if (ended_.load(std::memory_order_relaxed)) return;
    Bytes record;
    AddRecord(record, {0, static_cast<uint32_t>(call.kind), Elapsed(), call.scope.stamp().id},
              call.blocks);
    const std::scoped_lock lock(mutex_);
    const size_t before = waiting_.size();
    if (before + record.size() > kBufferBytes) {
      ++dropped_;
      return;
    }
    waiting_.insert(waiting_.end(), record.begin(), record.end());
    ++waiting_calls_;
    if (before < kWakeBytes && waiting_.size() >= kWakeBytes) changed_.notify_all();
  }

  void Write() {
    for (bool last = false; !last;) {
      std::unique_lock lock(mutex_);
      busy_since_.reset();
      if (file_ || lock_refused_) {
        changed_.wait_for(lock, kWritePeriod,
                          [&] { return closing_ || (file_ && waiting_.size() >= kWakeBytes); });
      }
      last = closing_;
      busy_since_ = Now();
      lock.unlock();
      if (!(file_ || Open()) || (file_ && !WriteBatch())) break;
    }
    file_.reset();
    const std::scoped_lock lock(mutex_);
    ended_ = true;
    waiting_ = Bytes();
    batch_ = Bytes();
    changed_.notify_all();
  }

  /// False if the writer is stuck.
  bool Close() {
    std::unique_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
    return changed_.wait_until(lock, busy_since_.value_or(Now()) + kClosePatience,
                               [&] { return ended_.load(); });
  }

 private:
  [[nodiscard]] uint64_t Elapsed() const { return (Now() - start_) / std::chrono::nanoseconds(1); }

  /// False if there is no use in trying again.
  bool Open() {
    auto file = RecordingFile::Open(config_);
    if (file) {
      file_ = *std::move(file);
      return true;
    }
    lock_refused_ = file.error().code == ErrorCode::kUnavailable;
    if (lock_refused_ && Now() < start_ + kLockPatience) return true;
    Warn("calls are not recorded: {}", file.error().message);
    return false;
  }

  /// False once the file is full.
  bool WriteBatch() {
    batch_.clear();
    std::unique_lock lock(mutex_);
    batch_.swap(waiting_);
    const uint64_t calls = std::exchange(waiting_calls_, 0);
    lost_ += std::exchange(dropped_, 0);
    lock.unlock();
    if (batch_.empty() && lost_ == 0) return true;

    Bytes notes;
    if (!introduced_) {
      Preamble preamble{.version = kVersion, .wall_ns = wall_start_ns_};
      kMagic.copy(preamble.magic.data(), kMagic.size());
      notes.resize(sizeof(preamble));
      Emit(notes.data(), preamble);
    }
    if (lost_ > 0) AddRecord(notes, {0, kDropped, Elapsed(), lost_});
    // There is always room left to say that there is none.
    const uint64_t reserved = notes.size() + kMinRecordBytes;
    const bool full = reserved + batch_.size() > file_->room();
    if (full) {
      Warn("{} has reached recording.max_gb, and no more calls are recorded",
           config_.path.native());
      if (reserved > file_->room()) notes.clear();
      KeepRecords(file_->room() - std::min(file_->room(), reserved));
      if (kMinRecordBytes <= file_->room()) AddRecord(batch_, {0, kFull, Elapsed(), 0});
    }
    Result<> written = file_->Append(notes);
    if (written) {
      introduced_ = true;
      lost_ = 0;
      written = file_->Append(batch_);
    }
    if (!written) {
      lost_ += calls;
      if (!failing_) Warn("calls are missing from the recording: {}", written.error().message);
    }
    failing_ = !written;
    return !full;
  }

  void KeepRecords(uint64_t max_bytes) {
    size_t end = 0;
    while (end < batch_.size() && end + Load<Head>(&batch_[end]).bytes <= max_bytes)
      end += Load<Head>(&batch_[end]).bytes;
    batch_.resize(end);
  }

  const RecordingConfig config_;
  const TimePoint start_ = Now();
  const uint64_t wall_start_ns_ = WallNanoseconds();
  std::atomic<bool> ended_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  Bytes waiting_;
  uint64_t waiting_calls_ = 0;
  uint64_t dropped_ = 0;
  bool closing_ = false;
  std::optional<TimePoint> busy_since_;

  // The writer's own.
  std::optional<RecordingFile> file_;
  Bytes batch_;
  uint64_t lost_ = 0;  // Calls that the file has not been told of.
  bool lock_refused_ = false;
  bool introduced_ = false;
  bool failing_ = false;
};

class Recorder final : public CallObserver {
 public:
  explicit Recorder(const RecordingConfig& config)
      : spool_(std::make_shared<Spool>(config)),
        writer_(StartThread("kvtier-record", [spool = spool_] { spool->Write(); })) {}
  ~Recorder() override {
    if (spool_->Close()) return;
    Warn("the recording's disk does not answer, so its last calls may be missing");
    writer_.detach();
  }

  void Observe(const ObservedCall& call) override { spool_->Add(call); }

 private:
  const std::shared_ptr<Spool> spool_;
  std::jthread writer_;
};

}  // namespace
}  // namespace recording

std::shared_ptr<CallObserver> MakeRecorder(const RecordingConfig& config) {
  return std::make_shared<recording::Recorder>(config);
}

}  // namespace kvtier
