#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "config/environment.h"
#include "kvtier/config.h"

// UMBP's variables and policy files, into a Config.

namespace kvtier::config {

/// The values that a variable takes.
struct UmbpForm {
  enum class Kind : uint8_t { kText, kWhole, kShare, kFlag, kChoice };

  /// The one spelling of a valid `text`. A flag's is "0" or "1".
  [[nodiscard]] std::optional<std::string> Parse(std::string_view text) const;
  /// Completes "must be ...".
  [[nodiscard]] std::string Expected() const;

  Kind kind = Kind::kText;
  int64_t min = 0;
  uint64_t max = 0;
  std::string_view choices{};  ///< With a space between them.
  /// Whether another value is an error, rather than a warning and the default.
  bool refuses = false;
};

struct UmbpVariable {
  /// A name with a dot is a field of UMBPConfig that has no variable.
  std::string_view name;
  UmbpForm form;
  std::string_view fallback;  ///< The default at UMBP's entry points, if there is one.
  std::string_view text;      ///< What it does here, or else what replaces it. Markdown.
  std::string_view alias{};
};

struct UmbpSection {
  std::string_view title;
  bool effective;  ///< False for the mechanisms that kvtier lacks.
  std::span<const UmbpVariable> variables;
};

/// Every variable. docs/umbp-variables.md is made from it.
std::span<const UmbpSection> UmbpTable();

/// By name: the values that the user chose, and no defaults.
using UmbpSettings = std::map<std::string, std::string, std::less<>>;

/// The variables that are set. It leaves out a bad value, unless the form refuses it. That, and a
/// variable with no effect, is logged once in a process.
UmbpSettings ReadUmbpVariables(const Environment& environment);

/// Logs the first `message` of this process about `name`, which must be a constant.
void WarnOnceOfUmbp(std::string_view name, const std::string& message);

enum class UmbpCaller : uint8_t {
  kLibrary,  ///< LoadConfig(), which has kvtier's defaults. The others have UMBP's.
  kClient,
  kServer,
};

/// The config of a client or a server always has a `host.socket`.
Result<Config> TranslateUmbp(const UmbpSettings& settings, UmbpCaller caller,
                             const Environment& environment);

/// Where the entry points keep what the user gave no place for.
std::filesystem::path UmbpFolder(const Environment& environment);

/// Sets `config`'s tiers and entry from a backend policy. Each starts as a copy of `memory` or
/// `disk`. Throws a Problem.
void ReadUmbpPolicy(std::string_view text, const TierConfig& memory, const TierConfig& disk,
                    Config& config);

}  // namespace kvtier::config
