#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/error.h"
#include "block/record.h"
#include "kvtier/store.h"
#include "pool/recording_format.h"
#include "trace/readers.h"

namespace kvtier::trace {
namespace {

using recording::Head;
using recording::kMagic;
using recording::kMaxRecordBytes;
using recording::kMinRecordBytes;
using recording::Preamble;

/// In the order of CallKind.
constexpr std::array kRecordedActions{Action::kLookup,   Action::kContains, Action::kTouch,
                                      Action::kPrefetch, Action::kGet,      Action::kGetRanges,
                                      Action::kPut,      Action::kRemove,   Action::kClear};

bool ParseRuns(std::string_view runs, std::vector<BlockRef>& blocks) {
  blocks.clear();
  while (runs.size() >= sizeof(recording::Run)) {
    const auto run = Load<recording::Run>(runs.data());
    runs.remove_prefix(sizeof(run));
    if (run.count > runs.size() / sizeof(uint64_t)) return false;
    BlockRef block{.size = std::min(run.size, kMaxBlockBytes), .ok = run.status == 0};
    if (run.parent != 0) block.parent = run.parent;
    for (uint32_t i = 0; i < run.count; ++i, runs.remove_prefix(sizeof(uint64_t))) {
      block.id = Load<uint64_t>(runs.data());
      blocks.push_back(block);
      if (run.chained != 0) block.parent = block.id;
    }
  }
  return runs.empty();
}

class RecordingReader final : public EventReader {
 public:
  explicit RecordingReader(Input input) : input_(std::move(input)) {}

  [[nodiscard]] std::string_view format() const override { return "recording"; }
  [[nodiscard]] Gaps gaps() const override { return gaps_; }

  Result<bool> Next(Event& event) override {
    while (true) {
      Result<std::string_view> rest = input_.Peek(kMinRecordBytes);
      KVTIER_TRY(rest);
      if (rest->empty()) return false;
      if (rest->starts_with(kMagic)) {
        KVTIER_TRY(StartPart(*rest));
        continue;
      }
      const Head head = rest->size() >= sizeof(Head) ? Load<Head>(rest->data()) : Head();
      const bool possible = head.bytes >= kMinRecordBytes && head.bytes <= kMaxRecordBytes;
      if (possible) rest = input_.Peek(head.bytes);
      KVTIER_TRY(rest);
      const std::string_view record = rest->substr(0, head.bytes);
      if (!possible || record.size() < head.bytes ||
          !HasValidCrc(std::as_bytes(std::span(record)))) {
        KVTIER_TRY(SkipFragment(possible ? head.bytes : sizeof(Head)));
        continue;
      }
      const bool is_call = head.kind < kRecordedActions.size();
      if (is_call &&
          !ParseRuns(record.substr(sizeof(Head), head.bytes - kMinRecordBytes), event.blocks))
        return Damaged();
      input_.Skip(head.bytes);
      if (head.kind == recording::kDropped) gaps_.dropped_calls += head.subject;
      gaps_.full |= head.kind == recording::kFull;
      if (!is_call) continue;
      event.action = kRecordedActions[head.kind];
      event.scope = head.subject;
      // Threads read the clock a moment before they take their turn.
      event.time_ns = last_ns_ = std::max(last_ns_, part_ns_ + head.time_ns);
      return true;
    }
  }

 private:
  [[nodiscard]] tl::unexpected<Error> Damaged() const {
    return Fail(ErrorCode::kInvalidArgument,
                "{0} is damaged at byte {1}; `head -c {1}` gives the part that can be read",
                input_.name(), input_.position());
  }

  Result<> StartPart(std::string_view rest) {
    if (std::min(rest.size(), rest.substr(0, kMinRecordBytes).find(kMagic, 1)) < sizeof(Preamble))
      return SkipFragment(sizeof(Preamble));
    if (const uint64_t version = Load<Preamble>(rest.data()).version;
        version != recording::kVersion) {
      return Fail(ErrorCode::kInvalidArgument,
                  "{} is a recording of format {}, and this release reads format {}", input_.name(),
                  version, recording::kVersion);
    }
    input_.Skip(sizeof(Preamble));
    part_ns_ = last_ns_;  // The time with no owner is left out.
    return {};
  }

  /// Passes what a crash left before the next part, or the end: less than `whole_bytes`, or zeros.
  Result<> SkipFragment(size_t whole_bytes) {
    const Result<std::string_view> rest = input_.Peek(2 * kMaxRecordBytes);
    KVTIER_TRY(rest);
    const std::string_view fragment = rest->substr(0, rest->find(kMagic, 1));
    const size_t written = fragment.find_last_not_of('\0') + 1;
    if (fragment.size() >= 2 * kMaxRecordBytes || written >= whole_bytes) return Damaged();
    input_.Skip(fragment.size());
    ++gaps_.cut_records;
    return {};
  }

  Input input_;
  Gaps gaps_;
  uint64_t part_ns_ = 0;
  uint64_t last_ns_ = 0;
};

}  // namespace

std::unique_ptr<EventReader> MakeRecordingReader(Input input) {
  return std::make_unique<RecordingReader>(std::move(input));
}

}  // namespace kvtier::trace
