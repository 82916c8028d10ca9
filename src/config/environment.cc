#include "config/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/filesystem.h"
#include "config/memory_limit.h"
#include "kvtier/config.h"

namespace kvtier::config {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kDefaultMemoryBytes = 4 * kGiB;
constexpr size_t kPasswdBufferBytes = 16384;

std::string Variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

/// The home that getpwuid_r or getpwnam_r gives for `user`, or an empty path.
template <typename Lookup, typename User>
fs::path RegisteredHome(Lookup lookup, User user) {
  std::vector<char> buffer(kPasswdBufferBytes);
  passwd entry{};
  passwd* found = nullptr;
  lookup(user, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

/// Whether this user can write to the absolute path `directory`, or create it.
bool IsWithinReach(fs::path directory) {
  while (access(directory.c_str(), F_OK) != 0 && directory.has_relative_path()) {
    directory = directory.parent_path();
  }
  return access((directory / "").c_str(), W_OK | X_OK) == 0;
}

}  // namespace

Environment Environment::OfThisProcess(const ConfigDefaults& defaults) {
  const fs::path home = Variable("HOME");
  const fs::path python = Variable("KVTIER_PYTHON");
  return {.config_file = Variable("KVTIER_CONFIG"),
          .home = home.empty() ? RegisteredHome(getpwuid_r, geteuid()) : home,
          .cache_home = Variable("XDG_CACHE_HOME"),
          .uid = geteuid(),
          .system_root = "/",
          .is_on_network = IsOnNetworkFilesystem,
          .defaults = {.executable = defaults.executable,
                       .python = python.empty() ? defaults.python : python},
          .variable = Variable};
}

uint64_t Environment::DefaultMemoryBytes() const {
  return std::min(kDefaultMemoryBytes, MemoryLimitBytes(system_root) / 4);
}

fs::path Environment::DefaultCacheDirectory() const {
  // The XDG specification has a relative XDG_CACHE_HOME ignored.
  const bool chosen = cache_home.is_absolute();
  const fs::path directory = (chosen ? cache_home : home / ".cache") / "kvtier";
  // Service accounts and containers have homes such as "/nonexistent" and "/", which are none.
  // Only is_on_network() may touch a path that could be on a dead mount.
  const bool local = (chosen || home.is_absolute()) && !is_on_network(directory);
  if (local && (chosen || IsWithinReach(directory))) return directory.lexically_normal();
  return fmt::format("/var/tmp/kvtier-{}", uid);
}

fs::path Environment::ExpandHome(std::string_view path, const Place& place) const {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const std::string user(path.substr(1, end - 1));
  fs::path expanded = user.empty() ? home : RegisteredHome(getpwnam_r, user.c_str());
  if (!expanded.is_absolute()) {
    throw Problem(place, "no home directory is known for {} in {}; write the full path",
                  Quote(path.substr(0, end)), Quote(path));
  }
  return expanded += path.substr(end);
}

}  // namespace kvtier::config
