#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "kvtier/status.h"

struct redisContext;  // NOLINT(readability-identifier-naming)
struct redisReply;    // NOLINT(readability-identifier-naming)

namespace kvtier::cluster {

struct RedisUrl {
  /// Fails with kConfig, and never quotes the URL, which may hold a password.
  static Result<RedisUrl> Parse(std::string_view text);

  HostPort address;
  std::string user;
  std::string password;
  uint32_t database = 0;
};

/// Blocking connections to one server. After a failure it is down, and commands fail at once until
/// a probe succeeds. Thread-safe.
class RedisServer {
 public:
  using Command = std::vector<std::string_view>;
  using Reply = std::unique_ptr<redisReply, void (*)(void*)>;
  using Connection = std::unique_ptr<redisContext, void (*)(redisContext*)>;

  RedisServer(RedisUrl url, std::chrono::milliseconds timeout)
      : url_(std::move(url)), timeout_(timeout) {}

  /// Sending and receiving are apart, so that several servers can work at once.
  Result<Connection> Send(const Command& command);
  Result<Reply> Receive(Result<Connection> sent);
  Result<Reply> Run(const Command& command) { return Receive(Send(command)); }
  /// Runs even while the server is down. Only this fails with kConfig.
  Result<Reply> Probe(const Command& command);

  [[nodiscard]] tl::unexpected<Error> Failure(std::string_view why,
                                              ErrorCode code = ErrorCode::kUnavailable) const;

 private:
  Result<Connection> Connect();
  Result<Connection> Write(const Command& command);
  Result<Reply> Read(Result<Connection> sent);
  void Note(const Error& error);

  const RedisUrl url_;
  const std::chrono::milliseconds timeout_;
  std::mutex mutex_;
  std::vector<Connection> idle_;
  bool down_ = true;
  std::string trouble_;  ///< The last, unless a probe has succeeded since.
};

}  // namespace kvtier::cluster
