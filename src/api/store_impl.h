#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <type_traits>
#include <utility>

#include "api/prefetcher.h"
#include "api/requests.h"
#include "base/error.h"
#include "base/fork.h"
#include "host/member.h"
#include "kvtier/store.h"

namespace kvtier {

/// Runs a function that returns a Result, and turns an exception, such as a failure to get memory
/// or a thread, into an Error.
template <typename Function>
std::invoke_result_t<Function> CatchAll(Function function) {
  try {
    return function();
  } catch (const std::exception& error) {
    return Fail(ErrorCode::kUnavailable, "out of resources: {}", error.what());
  }
}

/// A store's lifetime: it lets calls in while the store is open and in the process that opened it.
class Store::Impl {
 public:
  explicit Impl(std::shared_ptr<Member> backend) : backend_(std::move(backend)) {}

  /// Calls `function`, which returns a Result, with the open store. `impl` is null after a move.
  template <typename Function>
  static std::invoke_result_t<Function, Impl&> Enter(const std::unique_ptr<Impl>& impl,
                                                     Function function) {
    if (impl && impl->inherited()) {
      return Fail(ErrorCode::kClosed, "this store was opened before a fork; open a new one");
    }
    if (impl && !impl->closing_) {
      const std::shared_lock call(impl->calls_);
      if (!impl->closing_) return CatchAll([&] { return function(*impl); });
    }
    return Fail(ErrorCode::kClosed, "the store is closed");
  }

  Result<> Close();

  [[nodiscard]] bool inherited() const { return fork_epoch_ != ForkEpoch(); }
  [[nodiscard]] uint64_t id() const { return id_; }
  Backend& backend() { return *backend_; }
  Prefetcher& prefetcher() { return *prefetcher_; }
  Requests& requests() { return *requests_; }

 private:
  const uint64_t fork_epoch_ = ForkEpoch();
  const uint64_t id_ = Hold::NewLenderId();
  std::atomic<bool> closing_ = false;
  std::mutex close_mutex_;
  std::shared_mutex calls_;
  std::shared_ptr<Member> backend_;
  std::unique_ptr<Requests> requests_ = std::make_unique<Requests>();
  std::shared_ptr<Prefetcher> prefetcher_ = std::make_shared<Prefetcher>(*backend_);
};

}  // namespace kvtier
