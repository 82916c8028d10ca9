#include "cli/bench/redis_peer.h"

#include <fcntl.h>
#include <unistd.h>

#include <deque>

#include "base/clock.h"
#include "base/error.h"
#include "base/unix_socket.h"
#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

/// Some keys of a batch in Redis's protocol. The length of every reply is known, so none needs
/// parsing.
class Exchange {
 public:
  Exchange(Op op, const Batch& batch, size_t first, size_t count, uint64_t block_bytes) {
    for (size_t i = first; i < std::min(first + count, batch.keys.size()); ++i) {
      const std::string key = fmt::format("${}\r\n{}\r\n", batch.keys[i].size(), batch.keys[i]);
      const std::string length = fmt::format("${}\r\n", block_bytes);
      Say(op == Op::kPut ? fmt::format("*3\r\n$3\r\nSET\r\n{}{}", key, length)
                         : "*2\r\n$3\r\nGET\r\n" + key);
      Expect(op == Op::kPut ? "+OK\r\n" : length);
      for (const Piece& piece : batch.buffers[i])
        (op == Op::kPut ? request_ : reply_).push_back({piece.data, piece.size});
      op == Op::kPut ? Say("\r\n") : Expect("\r\n");
    }
  }

  Result<> Run(const Stream& connection) {
    KVTIER_TRY(connection.Write(request_));
    // The first words alone, since after an error the rest would never come.
    KVTIER_TRY(connection.Read(std::span(reply_).first(1)));
    if (heard_.front() == expected_.front())
      KVTIER_TRY(connection.Read(std::span(reply_).subspan(1)));
    if (heard_ != expected_) return Fail(ErrorCode::kIo, "Redis refused or lost a block");
    return {};
  }

 private:
  void Say(std::string words) {
    std::string& kept = said_.emplace_back(std::move(words));
    request_.push_back({kept.data(), kept.size()});
  }
  void Expect(std::string words) {
    std::string& room = heard_.emplace_back(words.size(), '\0');
    reply_.push_back({room.data(), room.size()});
    expected_.push_back(std::move(words));
  }

  std::deque<std::string> said_;
  std::deque<std::string> heard_;
  std::deque<std::string> expected_;
  std::vector<iovec> request_;
  std::vector<iovec> reply_;
};

}  // namespace

Result<std::unique_ptr<RedisPeer>> RedisPeer::Make(const std::filesystem::path& folder,
                                                   const CallerMemory& memory, const Shape& shape) {
  auto server = Child::Start([&](const Stream& parent) -> Result<> {
    if (chdir(folder.c_str()) == 0) {
      execlp("redis-server", "redis-server", "--port", "0", "--unixsocket", "redis",
             "--unixsocketperm", "600", "--save", "", "--logfile", "redis.log", "--disable-thp",
             "no", "--proto-max-bulk-len", "5gb", "--client-query-buffer-limit", "5gb", nullptr);
    }
    return parent.Tell();
  });
  KVTIER_TRY(server);
  // The stream ends with no word if the program starts.
  if ((*server)->stream().Hear())
    return Fail(ErrorCode::kUnavailable,
                "cannot run redis-server; install it or leave out --redis");
  auto peer = std::make_unique<RedisPeer>(*std::move(server), memory, shape);
  const Deadline patience = Now() + std::chrono::seconds(20);
  for (Backoff backoff; peer->connections_.size() < shape.threads;) {
    auto socket = Connect(folder / "redis");
    if (!socket && backoff.Wait(patience)) continue;
    KVTIER_TRY(socket);
    fcntl(socket->get(), F_SETFL, 0);
    peer->connections_.emplace_back(*std::move(socket));
  }
  KVTIER_TRY(peer->Run(Op::kPut, 1));
  return peer;
}

Result<RateFn> RedisPeer::Fastest(Op op) const {
  std::vector<Probe> probes;
  for (const size_t depth : {1, 4, 16, 128}) {
    probes.push_back({std::to_string(depth), [this, op, depth] { return Run(op, depth); }});
  }
  return Sweep(probes).map([](const Ceiling& ceiling) { return ceiling.best.run; });
}

Result<double> RedisPeer::Run(Op op, size_t depth) const {
  const Shape& shape = workload_.shape();
  const Schedule schedule = workload_.MakeSchedule(op);
  std::vector<std::deque<Exchange>> exchanges(schedule.size());
  for (size_t thread = 0; thread < schedule.size(); ++thread) {
    for (const Batch& batch : schedule[thread]) {
      for (size_t first = 0; first < batch.keys.size(); first += depth) {
        exchanges[thread].emplace_back(op, batch, first, depth, shape.block_bytes);
      }
    }
  }
  if (op == Op::kGet) KVTIER_TRY(workload_.Poison());
  const Result<double> seconds = TimeThreads(shape.threads, [&](uint32_t thread) -> Result<> {
    for (Exchange& exchange : exchanges[thread]) KVTIER_TRY(exchange.Run(connections_[thread]));
    return {};
  });
  KVTIER_TRY(seconds);
  if (op == Op::kGet) KVTIER_TRY(workload_.Verify());
  return static_cast<double>(shape.bytes()) / *seconds;
}

}  // namespace kvtier::bench
