#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include "base/error.h"
#include "block/identity.h"
#include "kvtier/store.h"
#include "pool/umbp_trace_format.h"
#include "trace/readers.h"

namespace kvtier::trace {
namespace {

namespace umbp = umbp_trace;

/// Over a century, and far from where a clock would overflow.
constexpr uint64_t kMaxUmbpNanoseconds = uint64_t{1} << 62;
/// A longer batch is read in parts, so that the limits on a whole trace are met in time.
constexpr size_t kMaxUmbpBatch = 1 << 20;

bool TakeVarint(std::string_view& bytes, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

/// A protobuf message's first fields, by number. Of a field that repeats, the last counts.
struct Message {
  std::array<uint64_t, umbp::event::kOutcome + 1> numbers{};
  std::array<std::string_view, umbp::event::kOutcome + 1> strings{};
};

/// Also calls `visit` with the number and the value of each field that is a string.
template <typename Visit>
std::optional<Message> ParseMessage(std::string_view bytes, Visit visit) {
  Message message;
  while (!bytes.empty()) {
    uint64_t tag = 0;
    if (!TakeVarint(bytes, tag) || tag >> 3 == 0) return std::nullopt;
    const uint64_t field = tag >> 3;
    const auto wire = static_cast<umbp::Wire>(tag & 7);
    uint64_t value = wire == umbp::Wire::kFixed64 ? 8 : 4;
    if (wire == umbp::Wire::kVarint || wire == umbp::Wire::kBytes) {
      if (!TakeVarint(bytes, value)) return std::nullopt;
    } else if (wire != umbp::Wire::kFixed64 && wire != umbp::Wire::kFixed32) {
      return std::nullopt;
    }
    if (wire == umbp::Wire::kVarint) {
      if (field < message.numbers.size()) message.numbers[field] = value;
      continue;
    }
    if (value > bytes.size()) return std::nullopt;
    if (wire == umbp::Wire::kBytes && field < message.strings.size())
      visit(field, message.strings[field] = bytes.substr(0, value));
    bytes.remove_prefix(value);
  }
  return message;
}

std::optional<Message> ParseMessage(std::string_view bytes) {
  return ParseMessage(bytes, [](uint64_t, std::string_view) {});
}

/// One key of a call.
struct Access {
  Action action;
  uint64_t time_ns;
  uint64_t client;
  uint64_t batch;  ///< 0 stands alone.
  BlockRef block;
  bool starts_part;

  [[nodiscard]] bool Continues(const Access& other) const {
    return batch != 0 && batch == other.batch && client == other.client && action == other.action &&
           !starts_part;
  }
};

class UmbpReader final : public EventReader {
 public:
  explicit UmbpReader(Input input) : input_(std::move(input)) {}

  [[nodiscard]] std::string_view format() const override { return "umbp"; }
  [[nodiscard]] Gaps gaps() const override { return gaps_; }

  Result<bool> Next(Event& event) override {
    if (!next_) KVTIER_TRY(Advance());
    if (!next_) return false;
    const Access first = *next_;
    event.action = first.action;
    event.blocks.clear();
    do {
      BlockRef block = next_->block;
      if (first.action == Action::kPut && !event.blocks.empty())
        block.parent = event.blocks.back().id;
      event.blocks.push_back(block);
      event.time_ns = next_->time_ns;
      KVTIER_TRY(Advance());
    } while (next_ && next_->Continues(first) && event.blocks.size() < kMaxUmbpBatch);
    return true;
  }

 private:
  [[nodiscard]] tl::unexpected<Error> Damaged(std::string_view why) const {
    return Fail(ErrorCode::kInvalidArgument, "{}, byte {}: {}{}", input_.name(), place_, why,
                any_ ? fmt::format("; `head -c {}` gives the part that can be read", place_) : "");
  }

  /// Valid until the next Peek().
  Result<std::string_view> TakeBytes(size_t size, const char* what) {
    const Result<std::string_view> rest = input_.Peek(size);
    KVTIER_TRY(rest);
    if (rest->size() < size) return Damaged(fmt::format("the {} is cut short", what));
    input_.Skip(size);
    return rest->substr(0, size);
  }

  Result<std::string_view> TakeRecord(uint64_t max_bytes, const char* what) {
    const Result<std::string_view> length = TakeBytes(sizeof(uint32_t), what);
    KVTIER_TRY(length);
    const auto size = Load<uint32_t>(length->data());
    if (size <= max_bytes) return TakeBytes(size, what);
    return Damaged(
        fmt::format("the {} claims {} bytes, and {} is the most", what, size, max_bytes));
  }

  Result<> ReadHeader() {
    const Result<std::string_view> envelope = TakeBytes(umbp::kEnvelope.size(), "header");
    KVTIER_TRY(envelope);
    if (*envelope != umbp::kEnvelope) {
      return Damaged(fmt::format("its envelope has version {}, and this release reads 1",
                                 Load<uint32_t>(&(*envelope)[umbp::kMagic.size()])));
    }
    const Result<std::string_view> record = TakeRecord(umbp::kMaxHeaderBytes, "header");
    KVTIER_TRY(record);
    start_ns_ = last_batch_ = 0;
    const auto header = ParseMessage(*record, [&](uint64_t field, std::string_view bytes) {
      const auto entry = field == umbp::header::kMetadata ? ParseMessage(bytes) : std::nullopt;
      if (!entry || entry->strings[umbp::entry::kName] != umbp::kStartEntry) return;
      const std::string_view text = entry->strings[umbp::entry::kValue];
      std::from_chars(text.data(), text.data() + text.size(), start_ns_);
    });
    if (!header || start_ns_ > kMaxUmbpNanoseconds) return Damaged("the header is damaged");
    if (const uint64_t schema = header->numbers[umbp::header::kSchemaVersion];
        schema != umbp::kSchema) {
      return Damaged(fmt::format("its schema has version {}, and this release reads 1", schema));
    }
    if (header->numbers[umbp::header::kTimeUnit] != umbp::kNanoseconds)
      return Damaged("its unit of time is not the nanosecond");
    if (std::exchange(dated_, start_ns_ > 0) != (start_ns_ > 0) && any_)
      return Damaged("this trace and the one before it cannot be aligned: only one has a date");
    return {};
  }

  /// Leaves `next_` empty at the end.
  Result<> Advance() {
    next_.reset();
    for (bool starts_part = false;; starts_part = true) {
      place_ = input_.position();
      const Result<std::string_view> rest = input_.Peek(umbp::kMagic.size());
      KVTIER_TRY(rest);
      if (rest->empty()) return {};
      // As a length, the magic would be far over the limit.
      if (!rest->starts_with(umbp::kMagic)) return ReadAccess(starts_part);
      KVTIER_TRY(ReadHeader());
    }
  }

  Result<> ReadAccess(bool starts_part) {
    namespace field = umbp::event;
    const Result<std::string_view> record = TakeRecord(umbp::kMaxEventBytes, "event");
    KVTIER_TRY(record);
    const std::optional<Message> event = ParseMessage(*record);
    if (!event) return Damaged("the event is not a protobuf message");
    const auto& numbers = event->numbers;
    const bool put = numbers[field::kOperation] == static_cast<uint64_t>(umbp::Operation::kPut);
    if (!put && numbers[field::kOperation] != static_cast<uint64_t>(umbp::Operation::kGet))
      return Damaged("the event is neither a put nor a get");
    const std::string_view key = event->strings[field::kKey];
    if (key.empty() || key.size() > umbp::kLongestKey)
      return Damaged(fmt::format("its key has {} bytes, and must have 1 to 1 MiB", key.size()));
    if (numbers[field::kSize] > kMaxBlockBytes)
      return Damaged(fmt::format("its value of {} bytes is over 4 GiB", numbers[field::kSize]));
    if (numbers[field::kTime] > kMaxUmbpNanoseconds)
      return Damaged("its time is over a century from the start");

    next_ = {put ? Action::kPut : Action::kGet,
             start_ns_ + numbers[field::kTime],
             numbers[field::kClient],
             numbers[field::kBatch],
             {.id = Hash64(key),
              .size = numbers[field::kSize],
              .ok = numbers[field::kOutcome] <= umbp::kSucceeded},
             starts_part};
    if (dated_ && next_->batch > last_batch_) {
      gaps_.dropped_calls += next_->batch - last_batch_ - 1;
      last_batch_ = next_->batch;
    }
    gaps_.misses &= numbers[field::kOutcome] == 0;
    any_ = true;
    return {};
  }

  Input input_;
  Gaps gaps_{.misses = true};
  std::optional<Access> next_;
  uint64_t place_ = 0;  // Of the header or event that is being read.
  bool any_ = false;

  // Of the latest header.
  bool dated_ = false;
  uint64_t start_ns_ = 0;
  uint64_t last_batch_ = 0;
};

}  // namespace

std::unique_ptr<EventReader> MakeUmbpReader(Input input) {
  return std::make_unique<UmbpReader>(std::move(input));
}

}  // namespace kvtier::trace
