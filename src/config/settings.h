#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kvtier/config.h"

// A Config turned back into the keys and values of a config file.

namespace kvtier::config {

struct Setting {
  enum class Kind : uint8_t {
    kWord,     ///< A number, a boolean or one of a few choices.
    kText,     ///< A name or a path.
    kLiteral,  ///< A path that the reader must not normalize.
    kList,
    kSection,
    kTable,  ///< A map whose keys are names that the user chose.
  };

  /// For an item of a list, its name if it has one.
  std::string key;
  Kind kind;
  std::string text{};
  std::vector<Setting> children{};
  /// Whether those who share a pool should agree on it. If not, nor need they on its children.
  bool shared = true;
};

/// Every setting, with none left to a default that depends on the reader's environment.
Setting Describe(const Config& config);

std::string ToYaml(const Setting& root);
/// The shared settings by their paths.
std::map<std::string, std::string> ListShared(const Setting& root);

}  // namespace kvtier::config
