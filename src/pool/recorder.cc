#include "pool/recorder.h"

#include <optional>
#include <utility>
#include <vector>

#include "base/log.h"
#include "pool/recording_file.h"
#include "pool/recording_format.h"
#include "pool/spool.h"

namespace kvtier {
namespace recording {
namespace {

static_assert(Spool::kBufferBytes <= kMaxRecordBytes);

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

uint64_t NanosecondsSince(TimePoint start) { return (Now() - start) / std::chrono::nanoseconds(1); }

class Sink final : public SpoolSink {
 public:
  Sink(RecordingConfig config, TimePoint start) : config_(std::move(config)), start_(start) {}

  Opening Open() override {
    Preamble preamble = Introduction();
    const std::string_view mark(reinterpret_cast<char*>(&preamble), offsetof(Preamble, wall_ns));
    auto file = RecordingFile::Open(config_, mark);
    if (file) {
      file_ = *std::move(file);
      return Opening::kOpen;
    }
    if (file.error().code == ErrorCode::kUnavailable && Now() < start_ + kLockPatience)
      return Opening::kLater;
    Warn("calls are not recorded: {}", file.error().message);
    return Opening::kNever;
  }

  bool Write(Bytes& batch, uint64_t calls, uint64_t dropped) override {
    lost_ += dropped;
    if (batch.empty() && lost_ == 0) return true;

    Bytes notes;
    if (!introduced_) {
      notes.resize(sizeof(Preamble));
      Emit(notes.data(), Introduction());
    }
    if (lost_ > 0) AddRecord(notes, {0, kDropped, NanosecondsSince(start_), lost_});
    // There is always room left to say that there is none.
    const uint64_t reserved = notes.size() + kMinRecordBytes;
    const bool full = reserved + batch.size() > file_->room();
    if (full) {
      Warn("{} has reached recording.max_gb, and no more calls are recorded",
           config_.path.native());
      if (reserved > file_->room()) notes.clear();
      KeepRecords(batch, file_->room() - std::min(file_->room(), reserved));
      if (kMinRecordBytes <= file_->room())
        AddRecord(batch, {0, kFull, NanosecondsSince(start_), 0});
    }
    Result<> written = file_->Append(notes);
    if (written) {
      introduced_ = true;
      lost_ = 0;
      written = file_->Append(batch);
    }
    if (!written) {
      lost_ += calls;
      if (!failing_) Warn("calls are missing from the recording: {}", written.error().message);
    }
    failing_ = !written;
    return !full;
  }

 private:
  [[nodiscard]] Preamble Introduction() const {
    Preamble preamble{.version = kVersion, .wall_ns = wall_start_ns_};
    kMagic.copy(preamble.magic.data(), kMagic.size());
    return preamble;
  }

  static void KeepRecords(Bytes& batch, uint64_t max_bytes) {
    size_t end = 0;
    while (end < batch.size() && end + Load<Head>(&batch[end]).bytes <= max_bytes)
      end += Load<Head>(&batch[end]).bytes;
    batch.resize(end);
  }

  const RecordingConfig config_;
  const TimePoint start_;
  const uint64_t wall_start_ns_ = WallNanoseconds();
  std::optional<RecordingFile> file_;
  uint64_t lost_ = 0;  // Calls that the file has not been told of.
  bool introduced_ = false;
  bool failing_ = false;
};

class Recorder final : public CallObserver {
 public:
  explicit Recorder(const RecordingConfig& config)
      : spool_(std::make_unique<Sink>(config, start_)) {}

  void Observe(const ObservedCall& call) override {
    if (spool_.ended()) return;
    Bytes record;
    AddRecord(
        record,
        {0, static_cast<uint32_t>(call.kind), NanosecondsSince(start_), call.scope.stamp().id},
        call.blocks);
    spool_.Add(record);
  }

 private:
  const TimePoint start_ = Now();
  Spool spool_;
};

}  // namespace
}  // namespace recording

std::shared_ptr<CallObserver> MakeRecorder(const RecordingConfig& config) {
  return std::make_shared<recording::Recorder>(config);
}

}  // namespace kvtier
