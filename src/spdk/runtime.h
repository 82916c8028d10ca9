#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <set>
#include <string>

#include "kvtier/config.h"
#include "spdk/reactor.h"

namespace kvtier::spdk {

/// SPDK in this process: its memory, reactors and controllers. It starts once, and is stopped when
/// the process exits. Thread-safe.
class Runtime {
 public:
  /// Later calls must give the same config, and get the same outcome.
  static Result<Runtime*> For(const SpdkConfig& config);

  /// Attaches the controllers that are not attached yet, if the bdev is missing.
  Result<> Find(const std::string& bdev);

  /// The first is the one on which bdevs are opened and closed.
  std::deque<Reactor>& reactors() { return reactors_; }
  /// How many bdevs are open.
  std::atomic<size_t> users = 0;

 private:
  explicit Runtime(SpdkConfig config) : config_(std::move(config)) {}
  Result<> Start();
  Result<> StartEnvironment(int core);
  Result<> StartSubsystems();
  bool Load(std::string json);
  void Stop();

  const SpdkConfig config_;
  Result<> started_;
  std::deque<Reactor> reactors_;
  std::mutex mutex_;
  std::set<std::string> attached_;
};

}  // namespace kvtier::spdk
