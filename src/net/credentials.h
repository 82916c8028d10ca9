#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "kvtier/config.h"

namespace kvtier::net {

/// The cluster's shared secret: one token, or two during a rotation. Thread-safe.
class Tokens {
 public:
  /// The file is read again about once a second. While it is unreadable, the last tokens stand.
  static Result<std::shared_ptr<Tokens>> Follow(const std::filesystem::path& file);

  /// The one to present.
  std::string Current();
  /// Those to accept.
  std::vector<std::string> All();
  bool Accepts(std::string_view guess);
  /// For a process that has no file, and is given the token by its pool's owner.
  void Replace(std::string token);

 private:
  std::filesystem::path file_;
  std::mutex mutex_;
  std::vector<std::string> tokens_{""};
  TimePoint read_at_;
};

/// A TlsConfig with its files read. Any of the three may be empty where the config had none.
struct TlsKeys {
  std::string ca;
  std::string cert;
  std::string key;
  bool mutual = false;
  std::string server_name;
};

/// What each end of the control and data paths needs.
struct Credentials {
  /// `make_token` creates a token file that is missing. Fails with kConfig.
  static Result<Credentials> Load(const std::filesystem::path& token_file, bool make_token,
                                  const std::optional<TlsConfig>& tls, bool trusted_fabric);

  /// Whether it may talk to `host`: beyond loopback, only with TLS or on a trusted fabric.
  [[nodiscard]] bool MayReach(const std::string& host) const;

  std::shared_ptr<Tokens> tokens;
  std::optional<TlsKeys> tls;
  bool trusted_fabric = false;
};

}  // namespace kvtier::net
