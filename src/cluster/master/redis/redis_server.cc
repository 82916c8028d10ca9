#include "cluster/master/redis/redis_server.h"

#include <hiredis/hiredis.h>
#include <poll.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/log.h"

namespace kvtier::cluster {
namespace {

template <typename T>
bool ParseWhole(std::string_view text, T& number, int base = 10) {
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && stop == text.end();
}

bool Unescape(std::string_view text, std::string& plain) {
  for (size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<uint8_t>(text[at]);
    if (byte == '%') {
      if (at + 2 >= text.size() || !ParseWhole(text.substr(at + 1, 2), byte, 16)) return false;
      at += 2;
    }
    plain.push_back(static_cast<char>(byte));
  }
  return true;
}

bool Transmit(redisContext& context, const RedisServer::Command& command) {
  std::vector<const char*> starts;
  std::vector<size_t> sizes;
  for (const std::string_view word : command) {
    starts.push_back(word.empty() ? "" : word.data());
    sizes.push_back(word.size());
  }
  if (redisAppendCommandArgv(&context, static_cast<int>(command.size()), starts.data(),
                             sizes.data()) != REDIS_OK) {
    return false;
  }
  // A server that takes no more would otherwise be offered the rest for ever.
  for (int done = 0; done == 0;) {
    errno = 0;
    if (redisBufferWrite(&context, &done) != REDIS_OK || errno == EAGAIN) return false;
  }
  return true;
}

RedisServer::Reply NextReply(redisContext& context) {
  void* reply = nullptr;
  redisGetReply(&context, &reply);
  return {static_cast<redisReply*>(reply), freeReplyObject};
}

std::string_view TroubleOf(const redisContext& context) {
  return context.err == REDIS_ERR_IO && errno == EAGAIN ? "it did not answer in time"
                                                        : context.errstr;
}

/// Servers and proxies close connections that stay idle, which is no sign of trouble.
bool WasClosed(const redisContext& idle) {
  pollfd watched{.fd = idle.fd, .events = POLLIN};
  return poll(&watched, 1, 0) > 0;
}

bool StartsWithAny(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts,
                             [&](std::string_view start) { return text.starts_with(start); });
}

}  // namespace

Result<RedisUrl> RedisUrl::Parse(std::string_view text) {
  if (text.starts_with("rediss://"))
    return Fail(ErrorCode::kConfig, "TLS to Redis is not supported; use a tunnel on loopback");
  const auto malformed =
      Fail(ErrorCode::kConfig, "a Redis URL is redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]");
  constexpr std::string_view kScheme = "redis://";
  if (!text.starts_with(kScheme)) return malformed;
  text.remove_prefix(kScheme.size());
  RedisUrl url;
  if (const size_t at = text.rfind('@'); at != std::string_view::npos) {
    const std::string_view login = text.substr(0, at);
    const size_t colon = login.find(':');
    if (colon == std::string_view::npos || !Unescape(login.substr(0, colon), url.user) ||
        !Unescape(login.substr(colon + 1), url.password)) {
      return malformed;
    }
    text.remove_prefix(at + 1);
  }
  if (const size_t slash = text.find('/'); slash != std::string_view::npos) {
    if (slash + 1 < text.size() && !ParseWhole(text.substr(slash + 1), url.database))
      return malformed;
    text = text.substr(0, slash);
  }
  std::optional<HostPort> address = HostPort::Parse(text);
  if (!address) address = HostPort::Parse(std::string(text) + ":6379");
  if (!address || address->port == 0) return malformed;
  url.address = *std::move(address);
  return url;
}

tl::unexpected<Error> RedisServer::Failure(std::string_view why, ErrorCode code) const {
  return Fail(code, "Redis at {}: {}", url_.address.Text(), why);
}

Result<RedisServer::Connection> RedisServer::Connect() {
  const timeval limit{timeout_.count() / 1000, timeout_.count() % 1000 * 1000};
  Connection connection(
      redisConnectWithTimeout(url_.address.host.c_str(), url_.address.port, limit), redisFree);
  if (!connection) return Failure("there is no memory for a connection");
  if (connection->err != 0 || redisSetTimeout(connection.get(), limit) != REDIS_OK)
    return Failure(connection->errstr);

  const std::string database = std::to_string(url_.database);
  std::vector<Command> greetings;
  if (!url_.password.empty()) greetings.push_back({"AUTH", url_.password});
  if (!url_.user.empty()) greetings = {{"AUTH", url_.user, url_.password}};
  if (url_.database != 0) greetings.push_back({"SELECT", database});
  for (const Command& greeting : greetings) {
    const Reply reply =
        Transmit(*connection, greeting) ? NextReply(*connection) : Reply(nullptr, nullptr);
    if (!reply) return Failure(TroubleOf(*connection));
    if (reply->type != REDIS_REPLY_ERROR) continue;
    if (StartsWithAny(reply->str, {"ERR max number of clients", "LOADING", "BUSY"}))
      return Failure(reply->str);
    // The answer to AUTH is not passed on, since it may quote the password.
    return Failure(greeting[0] == "AUTH" ? "it refused the password" : reply->str,
                   ErrorCode::kConfig);
  }
  return connection;
}

Result<RedisServer::Connection> RedisServer::Write(const Command& command) {
  Result<Connection> connection = Connection(nullptr, redisFree);
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!*connection || WasClosed(**connection)) connection = Connect();
  KVTIER_TRY(connection);
  if (!Transmit(**connection, command)) return Failure(TroubleOf(**connection));
  return connection;
}

Result<RedisServer::Reply> RedisServer::Read(Result<Connection> sent) {
  KVTIER_TRY(sent);
  Reply reply = NextReply(**sent);
  if (!reply) return Failure(TroubleOf(**sent));
  if (reply->type != REDIS_REPLY_ERROR) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(*std::move(sent));
    return reply;
  }
  if (StartsWithAny(reply->str, {"MOVED", "CROSSSLOT", "CLUSTERDOWN"}))
    return Failure("Redis Cluster is not supported; give plain servers", ErrorCode::kConfig);
  if (std::string_view(reply->str).find("OOM command") != std::string_view::npos)
    return Failure("it is full; raise its maxmemory", ErrorCode::kIo);
  if (StartsWithAny(reply->str, {"NOAUTH", "ERR Protocol error: unauthenticated"}))
    return Failure("it needs a password", ErrorCode::kConfig);
  const bool incurable = StartsWithAny(reply->str, {"NOPERM", "KVTIER"});
  return Failure(reply->str, incurable ? ErrorCode::kConfig : ErrorCode::kUnavailable);
}

void RedisServer::Note(const Error& error) {
  const std::scoped_lock lock(mutex_);
  // A full server stays in use, so that sweeping can make room.
  down_ = error.code != ErrorCode::kIo;
  if (down_) idle_.clear();
  if (std::exchange(trouble_, error.message) != error.message) Warn("{}", error.message);
}

Result<RedisServer::Connection> RedisServer::Send(const Command& command) {
  if (const std::scoped_lock lock(mutex_); down_)
    return tl::unexpected(Error{ErrorCode::kClosed, trouble_});
  return Write(command);
}

Result<RedisServer::Reply> RedisServer::Receive(Result<Connection> sent) {
  Result<Reply> reply = Read(std::move(sent));
  if (reply) return reply;
  if (reply.error().code != ErrorCode::kClosed) Note(reply.error());
  return tl::unexpected(Error{ErrorCode::kUnavailable, reply.error().message});
}

Result<RedisServer::Reply> RedisServer::Probe(const Command& command) {
  Result<Reply> reply = Read(Write(command));
  if (!reply) {
    Note(reply.error());
    return reply;
  }
  const std::scoped_lock lock(mutex_);
  down_ = false;
  if (!std::exchange(trouble_, {}).empty()) Warn("Redis at {} is back", url_.address.Text());
  return reply;
}

}  // namespace kvtier::cluster
