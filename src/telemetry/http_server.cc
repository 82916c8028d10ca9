#include "telemetry/http_server.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <utility>
#include <vector>

#include "base/thread.h"
#include "base/unix_socket.h"

namespace kvtier::telemetry {
namespace {

constexpr size_t kMaxConnections = 64;
/// Few enough that a flood cannot push a connection out before it has been read.
constexpr size_t kAcceptsPerStep = kMaxConnections / 4;
constexpr auto kLongestStep = std::chrono::milliseconds(250);

}  // namespace

HttpServer::HttpServer(HostPort address, HttpHandler handle, std::chrono::nanoseconds interval,
                       std::function<void()> tick)
    : handle_(std::move(handle)),
      interval_(interval),
      tick_(std::move(tick)),
      port_(std::move(address)),
      stop_(Descriptor::Make([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })),
      thread_(StartThread("kvtier-http", [this] { Run(); })) {}

HttpServer::~HttpServer() {
  stopping_ = true;
  eventfd_write(stop_.get(), 1);
}

void HttpServer::Run() {
  for (TimePoint next_tick; !stopping_;) {
    if (Now() >= next_tick) {
      next_tick = Now() + interval_;
      Survive("sampling the counters", tick_);
    }
    if (!Survive("serving telemetry", [&] { Step(std::min(next_tick, Now() + kLongestStep)); })) {
      exchanges_.clear();
      std::this_thread::sleep_for(kLongestStep);
    }
  }
}

void HttpServer::Step(Deadline until) {
  port_.Retry();
  std::vector<pollfd> watches = {{stop_.get(), POLLIN, 0},
                                 {Now() >= accept_from_ ? port_.socket().get() : -1, POLLIN, 0}};
  for (const HttpExchange& exchange : exchanges_) watches.push_back(exchange.Watch());
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(until - Now());
  poll(watches.data(), watches.size(), static_cast<int>(std::max<int64_t>(wait.count(), 0)));
  size_t next = 2;
  for (auto at = exchanges_.begin(); at != exchanges_.end() && !stopping_;) {
    const bool goes_on = (watches[next++].revents == 0 || at->Advance(handle_)) && !at->expired();
    at = goes_on ? std::next(at) : exchanges_.erase(at);
  }
  if (watches[1].revents != 0) AcceptSome();
}

void HttpServer::AcceptSome() {
  for (size_t i = 0; i < kAcceptsPerStep; ++i) {
    Descriptor socket = Accept(port_.socket());
    if (!socket) {
      // Out of descriptors, the listener stays readable.
      if (errno != EAGAIN && errno != ECONNABORTED) accept_from_ = Now() + kLongestStep;
      return;
    }
    // Refusing the newest would let idle clients fail the health checks.
    if (exchanges_.size() == kMaxConnections) exchanges_.pop_front();
    exchanges_.emplace_back(std::move(socket));
  }
}

}  // namespace kvtier::telemetry
