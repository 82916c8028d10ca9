#include "telemetry/port.h"

#include <utility>

#include "base/log.h"
#include "net/resolve.h"

namespace kvtier::telemetry {
namespace {

constexpr auto kBindInterval = std::chrono::milliseconds(250);
constexpr auto kResolvePatience = std::chrono::seconds(1);
constexpr auto kResolveInterval = std::chrono::seconds(10);

}  // namespace

Port::Port(HostPort address) : address_(std::move(address)) {
  // It passed for loopback by its spelling, so no resolver gets a say.
  if (address_.host == "localhost") address_.host = "127.0.0.1";
  Retry();
}

void Port::Retry() {
  if (socket() || Now() < next_try_) return;
  const auto found = net::Resolve(address_, Now() + kResolvePatience);
  next_try_ = Now() + (found ? kBindInterval : kResolveInterval);
  if (found) address_.host = found->front().Numeric().host;
  auto opened = found.and_then([&](const auto&) { return net::Listener::Open(address_); });
  if (!opened) {
    if (!std::exchange(warned_, true))
      Warn("no telemetry until this passes, or its address is changed: {}", opened.error().message);
    return;
  }
  listener_ = *std::move(opened);
  const std::string url =
      fmt::format("http://{}/", HostPort{address_.host, listener_.port()}.Text());
  Log(warned_ ? LogLevel::kWarning : LogLevel::kInfo, "telemetry is at {}", url);
  const std::scoped_lock lock(mutex_);
  url_ = url;
}

std::string Port::url() {
  const std::scoped_lock lock(mutex_);
  return url_;
}

}  // namespace kvtier::telemetry
