#include "api/requests.h"

#include <sys/eventfd.h>

#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

namespace kvtier {
namespace {

/// Each request spreads over the copy workers itself. More threads only overlap waits for drives.
constexpr size_t kRequestThreads = 8;
constexpr size_t kMaxRequestThreads = 32;
constexpr auto kWatchPeriod = std::chrono::milliseconds(20);

}  // namespace

OwnedKeys::OwnedKeys(Keys keys) {
  for (const std::string_view key : keys) bytes_ += key;
  views_.reserve(keys.size());
  size_t at = 0;
  for (const std::string_view key : keys) {
    views_.push_back(std::string_view(bytes_).substr(at, key.size()));
    at += key.size();
  }
}

Requests::Requests() : threads_("kvtier-request", kRequestThreads) {}

Requests::~Requests() {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return running_.empty(); });
  closing_.notify_all();
}

Result<Ticket> Requests::Submit(size_t keys, uint64_t bytes, std::optional<Deadline> deadline,
                                Work work) {
  std::unique_lock lock(mutex_);
  if (running_.size() + unclaimed_.size() >= kMaxOpenRequests) {
    return Fail(ErrorCode::kUnavailable, "{} requests are open; poll or wait for some first",
                kMaxOpenRequests);
  }
  const Ticket ticket = next_ticket_++;
  unstarted_.emplace(ticket,
                     Request{keys, bytes, deadline.value_or(Deadline::max()), std::move(work)});
  running_.insert(ticket);
  if (deadline && !watching_) watching_ = watcher_.Post([this] { ExpireUnstarted(); });
  lock.unlock();
  bytes_ahead_ += bytes;
  if (!deadline || !threads_.Post([this, ticket] { Run(ticket); })) Run(ticket);
  return ticket;
}

void Requests::ExpireUnstarted() {
  std::unique_lock lock(mutex_);
  while (!closing_.wait_for(lock, kWatchPeriod, [&] { return unstarted_.empty(); })) {
    std::vector<Ticket> overdue;
    for (const auto& [ticket, request] : unstarted_) {
      if (request.deadline <= Now()) overdue.push_back(ticket);
    }
    lock.unlock();
    // Calls skip a drive once it has stalled, so a new thread will not be held by the same one.
    if (!overdue.empty()) threads_.Widen(kMaxRequestThreads);
    for (const Ticket ticket : overdue) Run(ticket);
    lock.lock();
  }
  watching_ = false;
}

void Requests::Run(Ticket ticket) {
  std::unique_lock lock(mutex_);
  auto taken = unstarted_.extract(ticket);
  if (!taken) return;
  lock.unlock();
  const Request& request = taken.mapped();
  Completion completion{ticket};
  if (!Survive("a submitted request", [&] { request.work(completion); })) {
    completion.statuses.assign(request.keys, Status::kRejected);
  }
  bytes_ahead_ -= request.bytes;
  lock.lock();
  running_.erase(ticket);
  if (auto waiter = awaited_.extract(ticket)) {
    *waiter.mapped() = std::move(completion);
  } else {
    unclaimed_.emplace(ticket, std::move(completion));
    UpdateEvent();
  }
  finished_.notify_all();
}

std::vector<Completion> Requests::Poll(std::chrono::nanoseconds timeout) {
  std::unique_lock lock(mutex_);
  if (timeout > timeout.zero()) {
    finished_.wait_for(lock, std::min(timeout, Seconds(1e9)),
                       [&] { return interrupted_ || !unclaimed_.empty(); });
  }
  std::vector<Completion> completions;
  completions.reserve(unclaimed_.size());
  for (auto& [ticket, completion] : unclaimed_) completions.push_back(std::move(completion));
  unclaimed_.clear();
  UpdateEvent();
  return completions;
}

Result<Completion> Requests::Wait(Ticket ticket) {
  std::unique_lock lock(mutex_);
  if (auto done = unclaimed_.extract(ticket)) {
    UpdateEvent();
    return std::move(done.mapped());
  }
  Completion completion;
  if (!running_.contains(ticket) || !awaited_.emplace(ticket, &completion).second) {
    return Fail(ErrorCode::kInvalidArgument,
                "ticket {} was never issued, or has been claimed already", ticket);
  }
  finished_.wait(lock, [&] { return completion.ticket == ticket; });
  return completion;
}

Result<int> Requests::EventFd() {
  const std::scoped_lock lock(mutex_);
  if (!event_) {
    const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) return FailErrno("create", "an eventfd");
    event_ = Descriptor(fd);
    UpdateEvent();
  }
  return event_.get();
}

void Requests::Interrupt() {
  const std::scoped_lock lock(mutex_);
  interrupted_ = true;
  finished_.notify_all();
}

void Requests::UpdateEvent() {
  if (!event_) return;
  eventfd_t count = 0;
  if (!unclaimed_.empty()) {
    eventfd_write(event_.get(), 1);
  } else if (event_set_) {
    eventfd_read(event_.get(), &count);
  }
  event_set_ = !unclaimed_.empty();
}

}  // namespace kvtier
