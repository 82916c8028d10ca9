#include "kvtier/config.h"

#include <type_traits>

#include "base/error.h"
#include "config/environment.h"
#include "config/problem.h"
#include "config/reader.h"
#include "config/rules.h"
#include "config/schema.h"
#include "config/settings.h"
#include "config/umbp.h"

namespace kvtier {
namespace {

namespace fs = std::filesystem;
using config::Environment;
using config::Problem;

/// Runs `body`, and turns its Problem into an Error. `file` is empty for a config from no file.
template <typename Body, typename T = std::invoke_result_t<Body>>
Result<T> Reporting(const fs::path& file, Body body) {
  try {
    if constexpr (std::is_void_v<T>) {
      body();
      return {};
    } else {
      return body();
    }
  } catch (const Problem& problem) {
    return Fail(ErrorCode::kConfig, "{}", problem.Describe(file.native()));
  }
}

Result<Config> LoadFile(const fs::path& file, std::string_view title,
                        const Environment& environment) {
  KVTIER_TRY(Reporting({}, [&] { config::CheckPath(file.native(), {std::string(title)}); }));
  return Reporting(file, [&] {
    const fs::path expanded = environment.ExpandHome(file.native(), {});
    return config::ReadConfig(config::ReadConfigFile(expanded, title), expanded.parent_path(),
                              environment);
  });
}

}  // namespace

std::string_view TierTypeName(TierType type) {
  return config::kTierTypes.at(static_cast<size_t>(type));
}

Result<Config> LoadConfig(const ConfigDefaults& defaults) {
  const Environment environment = Environment::OfThisProcess(defaults);
  if (environment.config_file.empty()) {
    return config::TranslateUmbp(config::ReadUmbpVariables(environment),
                                 config::UmbpCaller::kLibrary, environment);
  }
  return LoadFile(environment.config_file, "the config file that KVTIER_CONFIG names", environment);
}

Result<Config> LoadConfig(const fs::path& file, const ConfigDefaults& defaults) {
  return LoadFile(file, "the config file", Environment::OfThisProcess(defaults));
}

Result<Config> ParseConfig(std::string_view text, const ConfigDefaults& defaults) {
  return Reporting(
      {}, [&] { return config::ReadConfig(text, {}, Environment::OfThisProcess(defaults)); });
}

Result<> ValidateConfig(const Config& config) {
  return Reporting({}, [&] { config::CheckConfig(config); });
}

std::string FormatConfig(const Config& config) { return config::ToYaml(config::Describe(config)); }

std::map<std::string, std::string> ListSettings(const Config& config) {
  return config::ListShared(config::Describe(config));
}

}  // namespace kvtier
