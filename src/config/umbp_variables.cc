#include <strings.h>

#include <algorithm>
#include <charconv>
#include <mutex>
#include <set>

#include "base/fork.h"
#include "base/log.h"
#include "base/text.h"
#include "config/umbp.h"

namespace kvtier::config {
namespace {

/// As strtoll() and strtod() read it, but only if nothing follows.
template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n\v\f\r"), text.size()));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

/// The one of `choices` that is `text`, in any case.
std::optional<std::string> FindChoice(std::string_view choices, std::string_view text) {
  for (const std::string_view choice : Split(choices, ' ')) {
    if (choice.size() == text.size() &&
        strncasecmp(&choice.front(), &text.front(), text.size()) == 0)
      return std::string(choice);
  }
  return std::nullopt;
}

}  // namespace

void WarnOnceOfUmbp(std::string_view name, const std::string& message) {
  struct Warned {
    std::mutex mutex;
    std::set<std::string_view> names;
  };
  auto& warned = PerProcess<Warned>();
  const std::scoped_lock lock(warned.mutex);
  // Each name is a site of its own, since a long environment would pass one site's limit.
  if (warned.names.insert(name).second) WriteLog(LogLevel::kWarning, &name.front(), message);
}

std::optional<std::string> UmbpForm::Parse(std::string_view text) const {
  switch (kind) {
    case Kind::kText:
      return std::string(text);
    case Kind::kChoice:
      return FindChoice(choices, text);
    case Kind::kFlag:
      if (const auto number = ParseNumber<uint64_t>(text)) return *number != 0 ? "1" : "0";
      if (FindChoice("true yes on", text)) return "1";
      if (FindChoice("false no off", text)) return "0";
      break;
    case Kind::kShare:
      if (const auto share = ParseNumber<double>(text); share && *share > 0 && *share <= 1)
        return fmt::format("{}", *share);
      break;
    case Kind::kWhole:
      // SGLang takes a port for each rank, and any one of them will do for their node.
      if (max == UINT16_MAX) text = Split(text, ',').front();
      if (min < 0 && ParseNumber<int64_t>(text) == min) return std::to_string(min);
      if (const auto number = ParseNumber<uint64_t>(text);
          number && std::cmp_greater_equal(*number, min) && *number <= max)
        return std::to_string(*number);
      break;
  }
  return std::nullopt;
}

std::string UmbpForm::Expected() const {
  if (kind == Kind::kChoice) return "one of " + Join(Split(choices, ' '));
  if (kind == Kind::kFlag) return "0, 1, true or false";
  if (kind == Kind::kShare) return "a fraction above 0 and at most 1";
  if (max >= INT64_MAX) return fmt::format("a whole number from {} up, with no unit", min);
  return fmt::format("a whole number from {} to {}", min, max);
}

UmbpSettings ReadUmbpVariables(const Environment& environment) {
  // A store sets the level only when it opens.
  const bool warns = Logs(LogLevel::kWarning) && environment.variable("UMBP_LOG_LEVEL") != "2";
  UmbpSettings settings;
  for (const UmbpSection& section : UmbpTable()) {
    for (const UmbpVariable& variable : section.variables) {
      for (const std::string_view name : {variable.name, variable.alias}) {
        if (name.empty() || name.find('.') != std::string_view::npos) continue;
        const std::string text = environment.variable(std::string(name));
        if (text.empty()) continue;
        const std::optional<std::string> value = variable.form.Parse(text);
        const bool ignored = !value && !variable.form.refuses;
        if (!ignored) settings.emplace(variable.name, value.value_or(text));
        if (!warns || (section.effective && !ignored)) continue;
        std::string message(name);
        if (ignored) {
          message +=
              fmt::format(" is {}, but must be {}; {}", Quote(text), variable.form.Expected(),
                          section.effective ? "using the default" : "anyway it");
        }
        if (!section.effective) message += fmt::format(" has no effect. {}", variable.text);
        WarnOnceOfUmbp(name, message);
      }
    }
  }
  return settings;
}

}  // namespace kvtier::config
