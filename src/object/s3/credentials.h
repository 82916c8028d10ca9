#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "object/s3/resolver.h"

namespace kvtier::s3 {

/// Keeps a tier's Access fresh, on a thread of its own. Thread-safe.
class Credentials {
 public:
  using Snapshot = std::shared_ptr<const Access>;

  explicit Credentials(S3Config config) : config_(std::move(config)) {}
  Credentials(const Credentials&) = delete;
  Credentials& operator=(const Credentials&) = delete;
  ~Credentials() { Cancel(); }

  /// Waits only if there are none that have not expired. Past half their life, it starts to renew
  /// them.
  Result<Snapshot> Get(Deadline deadline);

  /// For when the server has refused `stale`. Whether Get() now gives others.
  bool Renew(const Snapshot& stale, Deadline deadline);

  /// Null before the first have been found.
  [[nodiscard]] Snapshot current() const;

  void Cancel() { cancelled_ = true; }

 private:
  /// Does nothing if one is under way, or the last was too recent.
  void StartLoad();
  void Load();
  [[nodiscard]] bool IsUsable() const;

  const S3Config config_;
  std::atomic<bool> cancelled_ = false;
  mutable std::mutex mutex_;
  std::condition_variable loaded_;
  Snapshot current_;
  Error failure_{ErrorCode::kConfig, "the AWS credentials have expired"};
  bool loading_ = false;
  uint64_t renew_at_ns_ = 0;  // By the wall clock, as expiry is.
  TimePoint next_load_{};
  std::chrono::seconds pause_{0};
  std::jthread loader_;
};

}  // namespace kvtier::s3
