#include "object/s3/credentials.h"

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"

namespace kvtier::s3 {
namespace {

// Each load costs an interpreter's start, so those that bring nothing new come ever more rarely.
constexpr auto kShortestPause = std::chrono::seconds(1);
constexpr auto kLongestPause = std::chrono::seconds(16);

}  // namespace

Result<Credentials::Snapshot> Credentials::Get(Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (WallNanoseconds() >= renew_at_ns_) StartLoad();
  if (!IsUsable() && !loaded_.wait_until(lock, deadline, [this] { return !loading_; }))
    return Fail(ErrorCode::kTimeout, "botocore has not yet found AWS credentials");
  if (!IsUsable()) return tl::unexpected(failure_);
  return current_;
}

bool Credentials::Renew(const Snapshot& stale, Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (current_ == stale) StartLoad();
  loaded_.wait_until(lock, deadline, [&] { return !loading_ || current_ != stale; });
  return current_ != stale;
}

Credentials::Snapshot Credentials::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

bool Credentials::IsUsable() const {
  return current_ && WallNanoseconds() < current_->expires_ns.value_or(UINT64_MAX);
}

void Credentials::StartLoad() {
  if (loading_ || Now() < next_load_) return;
  // This joins the last loader, which has let go of the lock for good.
  loader_ = StartThread("kvtier-aws", [this] { Load(); });
  loading_ = true;
}

void Credentials::Load() {
  Snapshot found;
  Error failure{ErrorCode::kConfig, "the AWS credentials have expired"};
  Survive("getting AWS credentials", [&] {
    Result<Access> access = ResolveAccess(config_, cancelled_);
    if (access) {
      found = std::make_shared<const Access>(*std::move(access));
      return;
    }
    failure = access.error();
    // While the old ones serve, no call would tell of it.
    if (current() && !cancelled_) Warn("bucket {}: {}", config_.bucket, failure.message);
  });
  const std::scoped_lock lock(mutex_);
  const bool is_new = found && (!current_ || *found != *current_);
  if (is_new) current_ = found;
  if (found) {
    const uint64_t now = WallNanoseconds();
    renew_at_ns_ = found->expires_ns ? now / 2 + *found->expires_ns / 2 : UINT64_MAX;
  }
  failure_ = std::move(failure);
  pause_ = is_new ? kShortestPause : std::clamp(2 * pause_, kShortestPause, kLongestPause);
  next_load_ = Now() + pause_;
  loading_ = false;
  loaded_.notify_all();
}

}  // namespace kvtier::s3
