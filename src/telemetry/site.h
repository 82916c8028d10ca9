#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "kvtier/config.h"
#include "telemetry/snapshot.h"

namespace kvtier::telemetry {

/// What a site shows. Its functions run on the site's thread, and must not wait for long.
struct Subject {
  std::function<Snapshot()> look;
  /// Anyone may ask this, so it must be cheap.
  std::function<bool()> ready;
  /// Of the history's samples.
  std::chrono::nanoseconds interval = std::chrono::seconds(2);
};

/// The metrics, the health checks, the JSON API and the dashboard, served while this lives.
class Site {
 public:
  /// Fails with kConfig for a bad address or token, but not for a port that is in use.
  static Result<std::unique_ptr<Site>> Open(const TelemetryConfig& config, Subject subject);
  Site() = default;
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  virtual ~Site() = default;

  /// Empty while it is not listening. Thread-safe.
  [[nodiscard]] virtual std::string url() = 0;
};

}  // namespace kvtier::telemetry
