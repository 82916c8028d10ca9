#include <cmath>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "block/identity.h"
#include "trace/json.h"
#include "trace/readers.h"

namespace kvtier::trace {
namespace {

constexpr size_t kMaxLineBytes = 16 * kMiB;
constexpr uint64_t kMaxBlankLines = 1'000'000;
constexpr double kMaxMilliseconds = 9e12;
constexpr double kMaxTokens = 1e10;
/// Above this, a double stands for more than one whole number.
constexpr double kMaxExactDouble = 0x1p53;

std::optional<uint64_t> IdOf(const nlohmann::json& value) {
  if (value.is_number_integer()) return value.get<uint64_t>();
  if (value == "NaN") return std::nullopt;  // An id that an export has lost.
  if (value.is_string()) return Hash64(value.get_ref<const std::string&>());
  if (!value.is_number()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::floor(real) || std::abs(real) >= kMaxExactDouble) return std::nullopt;
  return static_cast<int64_t>(real);
}

std::optional<double> NumberUpTo(const nlohmann::json& value, double most) {
  if (!value.is_number() || value.get<double>() < 0 || value.get<double>() > most)
    return std::nullopt;
  return value.get<double>();
}

class MooncakeReader final : public EventReader {
 public:
  explicit MooncakeReader(Input input) : input_(std::move(input)) {}

  [[nodiscard]] std::string_view format() const override { return "mooncake"; }

  Result<bool> Next(Event& event) override {
    for (uint64_t blanks = 0; blanks < kMaxBlankLines; ++blanks) {
      Result<std::string_view> line = NextLine();
      KVTIER_TRY(line);
      if (line->empty()) return false;
      if (line->starts_with("\xEF\xBB\xBF")) line->remove_prefix(3);
      const size_t last = line->find_last_not_of(" \t\r\n");
      if (last == std::string_view::npos) continue;
      KVTIER_TRY(Parse(line->substr(0, last + 1), event));
      return true;
    }
    return Broken(fmt::format("the last {} lines were all blank", kMaxBlankLines));
  }

 private:
  [[nodiscard]] tl::unexpected<Error> Broken(std::string_view why) const {
    return Fail(ErrorCode::kInvalidArgument, "{}, line {}: {}", input_.name(), line_, why);
  }

  /// With its end, so that it is empty only after the last.
  Result<std::string_view> NextLine() {
    ++line_;
    for (size_t searched = 0; searched <= kMaxLineBytes;) {
      const Result<std::string_view> rest = input_.Peek(searched + 1);
      KVTIER_TRY(rest);
      const size_t end = rest->find('\n', searched);
      if (end == std::string_view::npos && std::exchange(searched, rest->size()) < rest->size())
        continue;
      const std::string_view line =
          end == std::string_view::npos ? *rest : rest->substr(0, end + 1);
      input_.Skip(line.size());
      return line;
    }
    return Broken(fmt::format("it is longer than {} MiB", kMaxLineBytes / kMiB));
  }

  Result<> Parse(std::string_view line, Event& event) const {
    // The parser would take a zero byte for the end, and ignore what follows.
    if (line.find('\0') != std::string_view::npos)
      return Broken("this is not UTF-8 text; a trace is JSON lines, a recording, or UMBP's");
    const Result<nlohmann::json> parsed = ParseObject(line);
    if (!parsed) return Broken(parsed.error().message + "; a trace has one request on each line");
    const nlohmann::json& request = *parsed;
    for (const char* name : {"timestamp", "hash_ids"}) {
      if (!request.contains(name)) return Broken(fmt::format("it has no \"{}\"", name));
    }
    const auto wrong = [&](const char* name, const char* wanted) {
      return Broken(
          fmt::format("\"{}\" is {}, but must be {}", name, Shown(request[name]), wanted));
    };

    const std::optional<double> time_ms = NumberUpTo(request["timestamp"], kMaxMilliseconds);
    if (!time_ms) return wrong("timestamp", "a number of milliseconds");
    event.time_ns = static_cast<uint64_t>(*time_ms * 1e6);
    event.tokens = 0;
    if (request.contains("input_length") && !request["input_length"].is_null()) {
      const std::optional<double> tokens = NumberUpTo(request["input_length"], kMaxTokens);
      if (!tokens) return wrong("input_length", "a number of tokens");
      event.tokens = static_cast<uint64_t>(*tokens);
    }
    if (!request["hash_ids"].is_array()) return wrong("hash_ids", "a list");
    event.action = Action::kRequest;
    event.blocks.clear();
    for (const nlohmann::json& value : request["hash_ids"]) {
      const std::optional<uint64_t> id = IdOf(value);
      if (!id) {
        return Broken(fmt::format(
            "\"hash_ids\" holds {}, but an id is a 64-bit integer or a string", Shown(value)));
      }
      event.blocks.push_back({*id});
    }
    return {};
  }

  Input input_;
  uint64_t line_ = 0;
};

}  // namespace

std::unique_ptr<EventReader> MakeMooncakeReader(Input input) {
  return std::make_unique<MooncakeReader>(std::move(input));
}

}  // namespace kvtier::trace
