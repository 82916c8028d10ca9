#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <string>
#include <thread>

#include "base/address.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "telemetry/http_exchange.h"
#include "telemetry/port.h"

namespace kvtier::telemetry {

/// Answers HTTP on one thread, which waits for no client. It may run inside an engine, so it
/// touches no signals, and children inherit none of its descriptors.
class HttpServer {
 public:
  /// It calls `tick` at once, and then after each `interval`. Both functions run on its thread.
  /// While the port is in use, it keeps trying.
  HttpServer(HostPort address, HttpHandler handle, std::chrono::nanoseconds interval,
             std::function<void()> tick);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  /// Drops the connections that there are.
  ~HttpServer();

  /// "http://HOST:PORT/", or empty while it is not listening.
  [[nodiscard]] std::string url() { return port_.url(); }

 private:
  void Run();
  void Step(Deadline until);
  void AcceptSome();

  const HttpHandler handle_;
  const std::chrono::nanoseconds interval_;
  const std::function<void()> tick_;
  Port port_;
  const Descriptor stop_;
  std::atomic<bool> stopping_ = false;
  TimePoint accept_from_;
  std::list<HttpExchange> exchanges_;  // The oldest first.
  std::jthread thread_;
};

}  // namespace kvtier::telemetry
