#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "config/problem.h"
#include "kvtier/config.h"

namespace kvtier::config {

/// What a config's defaults and paths depend on, gathered so that tests can make it up.
struct Environment {
  static Environment OfThisProcess(const ConfigDefaults& defaults = {});

  [[nodiscard]] uint64_t DefaultMemoryBytes() const;
  [[nodiscard]] std::filesystem::path DefaultCacheDirectory() const;
  /// The cluster's token, which a master and the nodes on its machine find without being told.
  [[nodiscard]] std::filesystem::path DefaultTokenFile() const {
    return DefaultCacheDirectory() / "cluster" / "token";
  }
  /// Replaces a leading "~" or "~user". Throws a Problem if there is no such home.
  [[nodiscard]] std::filesystem::path ExpandHome(std::string_view path, const Place& place) const;

  std::filesystem::path config_file{};  ///< KVTIER_CONFIG. Like the next two, empty if unset.
  std::filesystem::path home{};
  std::filesystem::path cache_home{};  ///< XDG_CACHE_HOME.
  uid_t uid = 0;
  std::filesystem::path system_root{};  ///< Holds proc/ and sys/.
  std::function<bool(const std::filesystem::path&)> is_on_network{};
  ConfigDefaults defaults{};  ///< With KVTIER_PYTHON applied.
  /// Any variable's value, or nothing.
  std::function<std::string(const std::string&)> variable{};
};

}  // namespace kvtier::config
