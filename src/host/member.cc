// How a Member finds its owner, or becomes one.

#include "host/member.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/token.h"
#include "host/agreement.h"
#include "host/auto_start.h"
#include "host/raw_drive.h"

namespace kvtier {
namespace {

using std::chrono::milliseconds;

/// How long opening waits for an owner that is starting, beyond that owner's own wait for recovery.
constexpr auto kStartPatience = std::chrono::seconds(5);
constexpr auto kStartInterval = std::chrono::seconds(3);
constexpr auto kLongestPause = milliseconds(100);
/// After a failure that only an operator can mend.
constexpr auto kLastingPause = milliseconds(500);

/// Only `kvtier serve` can be a node, since an engine's process is to hold no gRPC. The same goes
/// for SPDK.
Config WithRole(Config config) {
  if ((config.cluster || UsesSpdk(config)) && !config.host.attach_only)
    config.host.auto_start = true;
  return config;
}

}  // namespace

Member::Member(const Config& config, Link::Identity identity, Owner::Watcher watcher)
    : Backend(config.timeouts),
      config_(config),
      identity_(std::move(identity)),
      watcher_(watcher) {}

Result<std::shared_ptr<Member>> Member::Join(const Config& config, std::string name_space,
                                             Owner::Watcher watcher) {
  if (config.telemetry.log_level) SetLogLevel(*config.telemetry.log_level);
  auto token = ReadToken(config.host.token_file);
  KVTIER_TRY(token);
  std::shared_ptr<Member> member(new Member(
      WithRole(config), {config.host.tenant, *std::move(token), std::move(name_space)}, watcher));
  const Deadline deadline = Now() + kStartPatience + Seconds(config.recovery_wait_s);
  const bool expects_owner = !config.host.attach_only || config.host.auto_start;
  for (Backoff backoff;;) {
    bool lasting = false;
    const Result<> found = member->Seek(deadline, lasting);
    if (found) break;
    if (lasting) return tl::unexpected(found.error());
    // Nobody listens: the owner is just coming or just going.
    if (found.error().code == ErrorCode::kIo && expects_owner && backoff.Wait(deadline)) continue;
    member->notice_ = found.error().message;
    Warn("running uncached until the pool has an owner that answers: {}", member->notice_);
    break;
  }
  if (member->own_ == nullptr) {
    member->tender_ = StartThread("kvtier-attach", [self = member.get()] { self->Tend(); });
  }
  return member;
}

Member::~Member() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  if (attachment_) attachment_->link().Unwatch();
  changed_.notify_all();
}

Result<> Member::Seek(Deadline deadline, bool& lasting) {
  if (!config_.host.attach_only && !config_.host.auto_start) {
    auto owner = Owner::Acquire(config_, watcher_);
    lasting = !owner;
    KVTIER_TRY(owner);
    if (*owner) {
      session_ =
          std::make_unique<Session>((*owner)->pool(), identity_.tenant, identity_.name_space);
      owner_ = *std::move(owner);
      const std::scoped_lock lock(mutex_);
      own_ = session_.get();
      changed_.notify_all();
      return {};
    }
  }
  Result<> attached = Attach(deadline);
  lasting = !attached && attached.error().code == ErrorCode::kConfig;
  return attached;
}

Result<> Member::Attach(Deadline deadline) {
  const std::vector<std::filesystem::path> places = MeetingPlaces(config_);
  Result<std::shared_ptr<Link>> link =
      Fail(ErrorCode::kUnavailable, "none of the config's directories can be used");
  for (const std::filesystem::path& place : places) {
    link = Link::Open(place, identity_, config_, deadline);
    if (link || link.error().code != ErrorCode::kIo) break;
  }
  if (!link && link.error().code == ErrorCode::kIo && config_.host.auto_start) {
    const std::filesystem::path log = places.front().native() + ".log";
    if (last_start_ == TimePoint() || Now() - last_start_ >= kStartInterval) {
      KVTIER_TRY(StartServer(config_, log));
      last_start_ = Now();
    }
    return Fail(ErrorCode::kIo, "`kvtier serve` has not come up; see {}", log.native());
  }
  KVTIER_TRY(link);
  const Result<std::string> differences = Compare(config_, (*link)->welcome());
  KVTIER_TRY(differences);
  if (!differences->empty()) Warn("{}", *differences);
  Log(LogLevel::kInfo, "attached to the pool of another process");
  auto attachment = std::make_shared<Attachment>(*std::move(link), config_);
  const std::scoped_lock lock(mutex_);
  attachment_ = std::move(attachment);
  notice_ = *differences;
  changed_.notify_all();
  return {};
}

std::shared_ptr<Attachment> Member::Retire() {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Attachment> old = std::move(attachment_);
  lost_at_ = old->link().cut_at();
  notice_ = "the pool's owner has gone";
  old_ledgers_.push_back(old->link().ledger());
  std::erase_if(old_ledgers_,
                [](const auto& ledger) { return ledger.use_count() == 1 && !ledger->unflushed(); });
  changed_.notify_all();
  return old;
}

void Member::Tend() {
  // Freeing a large pool takes seconds, so it comes after the handover, and not under the lock.
  std::shared_ptr<Attachment> retired;
  auto pause = milliseconds(1);
  for (std::unique_lock lock(mutex_); !stopping_ && own_ == nullptr;) {
    Attachment* attached = attachment_.get();
    lock.unlock();
    if (attached != nullptr || pause == kLongestPause) retired = nullptr;
    Result<> found;
    bool lasting = false;
    const bool survived = Survive("watching the pool's owner", [&] {
      if (attached == nullptr) {
        found = Seek(deadlines().Call(), lasting);
        return;
      }
      attached->link().Watch([&] {
        const std::scoped_lock recovered(mutex_);
        changed_.notify_all();
      });
      retired = Retire();
      pause = milliseconds(1);
    });
    lock.lock();
    if (survived && found) continue;
    if (!found && std::exchange(notice_, found.error().message) != found.error().message &&
        found.error().code != ErrorCode::kIo) {
      Warn("running uncached: {}", notice_);
    }
    changed_.wait_for(lock, lasting ? kLastingPause : pause, [&] { return stopping_; });
    pause = std::min(2 * pause, kLongestPause);
  }
}

std::shared_ptr<Attachment> Member::AwaitOwner(Deadline deadline, Patience patience) {
  const auto call_time = Seconds(config_.timeouts.call_s);
  const bool successor = !config_.host.attach_only || config_.host.auto_start;
  const Deadline at_least = patience == Patience::kOneCall ? Now() + call_time : TimePoint();
  std::unique_lock lock(mutex_);
  while (own_ == nullptr) {
    const Link* link = attachment_ ? &attachment_->link() : nullptr;
    if (link != nullptr && link->state() == Link::State::kUp) return attachment_;
    Deadline until = at_least;
    if (link != nullptr ? link->state() == Link::State::kCut
                        : successor && lost_at_ != TimePoint()) {
      until = std::max(until, (link != nullptr ? link->cut_at() : lost_at_) + call_time);
    }
    until = std::min(until, deadline);
    if (Now() >= until) break;
    changed_.wait_until(lock, until);
  }
  return nullptr;
}

}  // namespace kvtier
