#include "host/client/link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/unix_socket.h"
#include "host/open_pool.h"

namespace kvtier {
namespace {

using Fault = wire::Channel::Fault;

constexpr size_t kMaxLines = 64;
/// Few enough that the kernel takes the message whole or not at all.
constexpr size_t kDropsPerMessage = 256;
constexpr int kRetryMilliseconds = 20;

}  // namespace

Link::Link(std::filesystem::path socket, Identity identity, const Config& config)
    : socket_(std::move(socket)),
      identity_(std::move(identity)),
      call_time_(Seconds(config.timeouts.call_s)) {}

Link::~Link() = default;

Result<std::shared_ptr<Link>> Link::Open(const std::filesystem::path& socket, Identity identity,
                                         const Config& config, Deadline deadline) {
  std::shared_ptr<Link> link(new Link(socket, std::move(identity), config));
  KVTIER_TRY(link->Attach(config, deadline));
  return link;
}

template <typename Answer>
Result<wire::Channel> Link::Dial(Answer& answer, Deadline deadline) {
  auto socket = Connect(door_, socket_);
  KVTIER_TRY(socket);
  // Whoever listens will see this store's blocks. Only a tenant expects that of another user.
  if (const auto user = PeerUser(socket->get()); user != geteuid() && identity_.tenant.empty()) {
    return Fail(ErrorCode::kConfig,
                "{} belongs to user {}; to use another user's pool, set host.tenant",
                socket_.native(), user.value_or(0));
  }
  wire::Channel channel(*std::move(socket), true);
  // A refusal may already be waiting when a send fails.
  if (channel.Send(wire::Versions(), deadline)) {
    channel.Send(
        wire::Hello{welcome_.guest, identity_.tenant, identity_.token, identity_.name_space},
        deadline);
  }
  const std::optional<wire::Packet> packet = channel.Receive(deadline);
  if (packet && packet->Parse(answer)) return channel;
  if (wire::Refusal refusal; packet && packet->Parse(refusal)) {
    return Fail(refusal.error.code, "{}: {}", socket_.native(), refusal.error.message);
  }
  if (channel.fault() == Fault::kTimeout) {
    return Fail(ErrorCode::kTimeout, "the pool's owner does not answer at {}", socket_.native());
  }
  return Fail(ErrorCode::kIo, "the pool's owner hung up at {}", socket_.native());
}

Result<> Link::Attach(const Config& config, Deadline deadline) {
  auto door = Descriptor::Open(socket_, O_PATH);
  KVTIER_TRY(door);
  door_ = *std::move(door);
  wire::Welcome welcome;
  auto anchor = Dial(welcome, deadline);
  KVTIER_TRY(anchor);
  anchor_ = *std::move(anchor);
  welcome_ = std::move(welcome);
  tiers_ = std::vector<SharedTier>(welcome_.tiers);
  for (SharedTier& tier : tiers_) {
    wire::SharedTier shared;
    if (!anchor_->Receive(shared, deadline)) {
      return Fail(ErrorCode::kIo, "the pool's owner stopped answering at {}", socket_.native());
    }
    tier.layout = std::move(shared.layout);
    if (shared.descriptors > 0) tier.descriptors = anchor_->TakeDescriptors();
  }
  wake_ = Descriptor::Make([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (!wake_) return FailErrno("create", "an eventfd");
  workers_ = MakeCopyWorkers(config);
  idle_.reserve(kMaxLines);
  return {};
}

void Link::Watch(const std::function<void()>& recovered) {
  bool pinged = false;
  while (!unwatched_) {
    SendDrops();
    if (state_ != State::kUp && !pinged) pinged = anchor_->Send(wire::Ping(), Now());
    std::unique_lock lock(mutex_);
    const bool unsent = !drops_.empty() || (state_ != State::kUp && !pinged);
    lock.unlock();
    std::array<pollfd, 2> watches = {{{anchor_->socket(), POLLIN, 0}, {wake_.get(), POLLIN, 0}}};
    poll(watches.data(), watches.size(), unsent ? kRetryMilliseconds : -1);
    eventfd_t count = 0;
    eventfd_read(wake_.get(), &count);
    while (const std::optional<wire::Packet> packet = anchor_->Receive(Now())) {
      if (wire::Verdict farewell; packet->Parse(farewell)) {
        ledger_->NoteFarewell(farewell);
      } else if (std::exchange(pinged, false)) {
        state_ = State::kUp;
        recovered();
      }
    }
    if (anchor_->fault() != Fault::kTimeout) return Suspect(State::kCut);
  }
}

void Link::Unwatch() {
  unwatched_ = true;
  eventfd_write(wake_.get(), 1);
}

void Link::Suspect(State state) {
  const std::scoped_lock lock(mutex_);
  if (state == State::kCut) {
    if (state_ != State::kCut) cut_at_ = Now();
    ++cuts_;
    state_ = state;
  } else if (state_ == State::kUp) {
    Warn("the pool's owner did not answer in time; running uncached until it does");
    state_ = state;
  }
  line_free_.notify_all();
  eventfd_write(wake_.get(), 1);
}

std::unique_ptr<Link::Line> Link::TakeLine(Deadline deadline) {
  std::unique_lock lock(mutex_);
  for (size_t most = kMaxLines;;) {
    line_free_.wait_until(lock, deadline,
                          [&] { return state_ != State::kUp || !idle_.empty() || lines_ < most; });
    if (state_ != State::kUp || Now() >= deadline) return nullptr;
    if (!idle_.empty()) {
      std::unique_ptr<Line> line = std::move(idle_.back());
      idle_.pop_back();
      return line;
    }
    ++lines_;
    lock.unlock();
    const TimePoint start = Now();
    wire::Done joined;
    std::unique_ptr<Line> line;
    Survive("connecting to the pool's owner", [&] {
      if (auto channel = Dial(joined, deadline)) line = std::make_unique<Line>(*std::move(channel));
    });
    if (line) return line;
    if (Now() >= deadline && Now() - start >= call_time_ / 2) Suspect(State::kSilent);
    lock.lock();
    line_free_.notify_one();
    // Out of descriptors, say. The lines that there are will have to do.
    most = 1;
    if (--lines_ > 0 || Now() >= deadline) continue;
    lock.unlock();
    Suspect(State::kCut);
    return nullptr;
  }
}

void Link::ReturnLine(std::unique_ptr<Line> line) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(line));
  line_free_.notify_one();
}

void Link::DiscardLine(std::unique_ptr<Line> line, std::optional<TimePoint> start) {
  if (start && line->channel.fault() != Fault::kTimeout) {
    Suspect(State::kCut);
  } else if (start && Now() - *start >= call_time_ / 2) {
    // A request that had spent its time in a queue says nothing of the owner.
    Suspect(State::kSilent);
  }
  line = nullptr;
  const std::scoped_lock lock(mutex_);
  --lines_;
  line_free_.notify_one();
}

void Link::Drop(uint64_t number) {
  const std::scoped_lock lock(mutex_);
  // Once the store has closed, no thread is left to try again.
  const Deadline deadline = unwatched_ && drops_.empty() ? Now() + call_time_ : Now();
  // On the line that the next call will use, so that it sees the hold gone.
  if (!idle_.empty() && idle_.back()->channel.Send(wire::Drop{{number}}, deadline)) return;
  drops_.push_back(number);
  eventfd_write(wake_.get(), 1);
}

void Link::SendDrops() {
  const std::scoped_lock lock(mutex_);
  while (!drops_.empty()) {
    const size_t kept = drops_.size() - std::min(drops_.size(), kDropsPerMessage);
    const std::span<const uint64_t> some = std::span(drops_).subspan(kept);
    if (!anchor_->Send(wire::Drop{{some.begin(), some.end()}}, Now())) return;
    drops_.resize(kept);
  }
}

TierPort* Link::Port(size_t tier, const Gpu* gpu) {
  if (tier >= tiers_.size()) return nullptr;
  SharedTier& shared = tiers_[tier];
  if (shared.layout.type == TierType::kHbm && gpu == nullptr) return nullptr;
  std::call_once(shared.opened, [&] {
    if (shared.layout.descriptor_counts.empty()) return;
    auto port = TierPort::Open(shared.layout, std::move(shared.descriptors), workers_, call_time_);
    if (port) {
      shared.port = *std::move(port);
      shared.ready = shared.port.get();
    } else {
      Warn("a {} tier cannot be reached from here, so its owner will do the copying: {}",
           TierTypeName(shared.layout.type), port.error().message);
    }
  });
  return shared.ready;
}

Peers* Link::peers() {
  std::call_once(peers_opened_, [&] {
    if (welcome_.peers) peers_ = Peers::Open(*this, *welcome_.peers);
  });
  return peers_.get();
}

std::vector<uint64_t> Link::TakeDeviceReads() {
  std::vector<uint64_t> reads(tiers_.size());
  for (size_t i = 0; i < reads.size(); ++i) {
    if (TierPort* port = tiers_[i].ready; port != nullptr) reads[i] = port->TakeDeviceReads();
  }
  return reads;
}

std::shared_ptr<const Scope> Link::ScopeAt(uint64_t generation) {
  const std::scoped_lock lock(mutex_);
  if (!scope_ || scope_->stamp().generation != generation) {
    scope_ = std::make_shared<Scope>(identity_.tenant, identity_.name_space, generation);
  }
  return scope_;
}

Call::Call(Link& link, Deadline deadline)
    : link_(link), deadline_(deadline), line_(link.TakeLine(deadline)) {}

Call::~Call() {
  if (std::uncaught_exceptions() > exceptions_) Abandon();
  if (line_) link_.ReturnLine(std::move(line_));
}

bool Call::Fail() {
  if (line_) link_.DiscardLine(std::move(line_), start_);
  return false;
}

void Call::Abandon() {
  if (line_) link_.DiscardLine(std::move(line_), std::nullopt);
}

}  // namespace kvtier
