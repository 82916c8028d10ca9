#include "cli/arguments.h"

#include <fmt/format.h>

#include <charconv>

#include "base/printable.h"
#include "cli/bench/plan.h"

namespace kvtier {

// CLI11's own conversion wraps a negative number around and reads "010" as octal.
CLI::Validator Between(uint64_t low, uint64_t high) {
  const auto check = [=](std::string& text) {
    uint64_t value = 0;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end || value < low || value > high) {
      return fmt::format("\"{}\" is not a whole number from {} to {}", text, low, high);
    }
    text = std::to_string(value);
    return std::string();
  };
  return {check, ""};
}

/// Turns "64K" into "65536".
static bool ExpandUnit(std::string& text) {
  try {
    return !text.starts_with('-') && CLI::AsSizeValue(/*kb_is_1000=*/false)(text).empty();
  } catch (const CLI::ValidationError&) {
    return false;
  }
}

CLI::Validator SizeUpTo(uint64_t high) {
  const auto check = [=](std::string& text) {
    const std::string given = text;
    const bool valid = ExpandUnit(text) && Between(1, high)(text).empty();
    return valid ? std::string()
                 : fmt::format("\"{}\" is not a size from 1 to {}, such as 12000, 64K or 2M", given,
                               bench::SizeText(high));
  };
  return {check, ""};
}

void AddConfigFile(CLI::App& app, std::string& file) {
  app.add_option("--config", file, "The engines' config [$KVTIER_CONFIG, or the defaults]")
      ->type_name("FILE");
}

int Complain(int status, std::string_view message) {
  fmt::print(stderr, "kvtier: {}\n", Printable(message));
  return status;
}

void Perform(CLI::App& app, std::function<Result<>()> action) {
  app.callback([action = std::move(action)] {
    const Result<> done = action();
    if (done) return;
    const ErrorCode code = done.error().code;
    const bool usage = code == ErrorCode::kConfig || code == ErrorCode::kInvalidArgument;
    throw CLI::RuntimeError(Complain(usage ? kExitUsage : kExitFailure, done.error().message));
  });
}

}  // namespace kvtier
