#include "host/server/conversation.h"

#include <sys/socket.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/stage_timer.h"
#include "base/thread.h"
#include "base/unix_socket.h"

namespace kvtier {
namespace {

using Fault = wire::Channel::Fault;

constexpr auto kGreetingPatience = std::chrono::seconds(5);

/// What `telemetry.timing` calls the requests that it logs.
template <typename Request>
constexpr const char* kTimedAs =
    std::is_same_v<Request, wire::Lookup> ? "serve_lookup"
    : std::is_same_v<Request, wire::Borrow> || std::is_same_v<Request, wire::BufferedGet>
        ? "serve_get"
    : std::is_same_v<Request, wire::Offer> || std::is_same_v<Request, wire::BufferedPut>
        ? "serve_put"
        : "";

/// Checks the fields that many requests have.
template <typename Request>
bool WellFormed(const Request& request) {
  const auto fits = [](std::string_view key) { return key.size() <= kMaxKeyBytes; };
  bool valid = true;
  if constexpr (requires { request.keys; }) {
    valid &=
        request.keys.size() <= wire::kMaxKeysPerMessage && std::ranges::all_of(request.keys, fits);
  }
  if constexpr (requires { request.sizes; }) {
    const Lineage& lineage = request.lineage;
    valid &= request.sizes.size() == request.keys.size() &&
             std::ranges::all_of(
                 request.sizes, [](uint64_t size) { return size > 0 && size <= kMaxBlockBytes; }) &&
             (!lineage.parent || (lineage.chain && fits(*lineage.parent)));
  }
  return valid;
}

std::optional<Error> ErrorOf(const Result<>& result) {
  return result ? std::nullopt : std::optional(result.error());
}

}  // namespace

Conversation::Conversation(Reception& reception, Descriptor socket, bool foreign,
                           Allowance::Share greeting, Pacing pacing)
    : reception_(reception),
      foreign_(foreign),
      pacing_(pacing),
      greeting_(std::move(greeting)),
      channel_(std::move(socket), false) {}

void Conversation::Run() {
  if (!Greet()) return;
  Survive("serving an attached process", [&] {
    for (auto packet = channel_.Receive(Deadline::max()); packet && Dispatch(*packet);) {
      packet = channel_.Receive(Deadline::max());
    }
  });
  StandAside();
  if (reception_.stopping()) return;
  if (channel_.fault() != Fault::kClosed) {
    Warn(
        "ending a connection from an attached process: a request was malformed, or could not be "
        "served");
  }
  // Only the client's own close shows that it has stopped using what it was lent.
  channel_.Shut(SHUT_WR);
  if (pass_.guest->trusted()) channel_.AwaitClose();
  if (offered_) {
    for (const Deadline end = Now() + pacing_.dead_writer; Now() < end && !reception_.stopping();) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
  if (!reception_.stopping()) pass_.guest->Take(unconfirmed_);
}

void Conversation::Interrupt() { channel_.Shut(anchor_ ? SHUT_RD : SHUT_RDWR); }

void Conversation::SayFarewell() {
  if (anchor_) channel_.Send(pass_.guest->Flush(UINT64_MAX), Now());
}

bool Conversation::Greet() {
  const Deadline deadline = Now() + kGreetingPatience;
  const auto refuse = [&](const Error& error) {
    channel_.Send(wire::Refusal{error}, deadline);
    return false;
  };
  wire::Versions theirs;
  if (!channel_.Receive(theirs, deadline)) return false;
  if (const wire::Versions ours; theirs != ours) {
    return refuse(Fail(ErrorCode::kUnavailable,
                       "the pool's owner runs kvtier {} (protocol {}, format {}), and this process "
                       "has protocol {} and format {}; run the same release in both",
                       Version(), ours.protocol, ours.format, theirs.protocol, theirs.format)
                      .value());
  }
  const std::optional<wire::Packet> packet = channel_.Receive(deadline);
  const Result<uid_t> user = PeerUser(channel_.socket());
  if (wire::Command command; packet && user && packet->Parse(command)) {
    // One that was given up while this process was frozen must not take effect now.
    if (!channel_.Attended()) return false;
    const Result<> obeyed = reception_.Obey(command, *user, foreign_, channel_);
    return !obeyed && refuse(obeyed.error());
  }
  wire::Hello hello;
  if (!packet || !packet->Parse(hello) || !user) return false;
  auto pass = reception_.Admit(hello, *user, foreign_, PeerProcess(channel_.socket()));
  if (!pass) return refuse(pass.error());
  pass_ = *std::move(pass);
  greeting_ = {};
  if (hello.guest != 0) return channel_.Send(wire::Done(), deadline);
  if (!reception_.Welcome(pass_, channel_, deadline)) return false;
  anchor_ = true;
  return true;
}

template <typename... Requests>
bool Conversation::HandleOneOf(const wire::Packet& packet) {
  const auto handle = [&](auto request) {
    // A call that its client gave up on while this process was frozen must not undo later ones.
    if constexpr (requires { request.budget_ns; }) {
      if (!channel_.Attended()) return false;
    }
    if (!packet.Parse(request) || !WellFormed(request)) return false;
    using Request = decltype(request);
    if constexpr (*kTimedAs<Request> != '\0') {
      const BatchTimer timer(reception_.timing(), kTimedAs<Request>, request.keys.size());
      return Handle(request);
    } else {
      return Handle(request);
    }
  };
  return ((packet.Is<Requests>() && handle(Requests())) || ...);
}

bool Conversation::Dispatch(const wire::Packet& packet) {
  using namespace wire;  // NOLINT(*-using-namespace)
  if (anchor_) return HandleOneOf<Ping, Drop>(packet);
  return HandleOneOf<wire::Lookup, Find, Measure, Warm, Remove, Clear, Flush, GetStats, NewBuffer,
                     BufferedGet, BufferedPut>(packet) ||
         (pass_.guest->trusted() &&
          HandleOneOf<Borrow, Offer, wire::View, Reserve, Commit, Drop, Locate>(packet));
}

std::optional<wire::Packet> Conversation::AwaitClient(Deadline deadline) {
  auto packet = channel_.Receive(std::min(deadline, Now() + pacing_.prompt_answer));
  if (packet || Now() >= deadline) return packet;
  StandAside();
  return channel_.Receive(deadline);
}

bool Conversation::FinishReply() {
  if (channel_.fault() != Fault::kTimeout) return false;
  if (channel_.Resume(Now() + pacing_.prompt_answer)) return true;
  StandAside();
  return channel_.Resume(Deadline::max());
}

void Conversation::StandAside() {
  if (untold_) untold_->Release();
  ++stalls_;
  const auto lend = [](Tier* tier, Lease& lease) {
    if (lease && !lease.lent) tier->Lend(lease);
  };
  for (Frame& frame : frames_) {
    for (Lent& block : frame.lent.blocks) lend(block.tier, block.lease);
  }
  if (offered_) {
    for (WriteOp& op : offered_->ops) lend(offered_->tier, op.lease);
  }
}

bool Conversation::Handle(const wire::Ping& /*request*/) {
  // It does not wait, since Interrupt() leaves an anchor open for writing.
  return !reception_.stopping() && channel_.Send(wire::Done(), Deadline());
}

bool Conversation::Handle(const wire::Lookup& request) {
  const size_t run = session().Lookup(request.keys, wire::DeadlineIn(request.patience_ns));
  if (run < request.keys.size())
    session().tally().CountLookup(std::min<uint64_t>(request.keys_after, UINT32_MAX), 0);
  return Reply(wire::Numbers{{run}});
}

bool Conversation::Handle(const wire::Find& request) {
  return Reply(wire::Outcomes{
      session().Find(request.keys, request.probe, wire::DeadlineIn(request.patience_ns))});
}

bool Conversation::Handle(const wire::Measure& request) {
  const auto scope = session().CurrentScope();
  const wire::Numbers sizes{session().SizesOf(*scope, session().WantAll(*scope, request.keys),
                                              wire::DeadlineIn(request.patience_ns))};
  session().tally().CountReads(Statuses(std::ranges::count(sizes.values, 0), Status::kMiss));
  session().pool().observers().Measure(*scope, request.keys, sizes.values);
  return Reply(sizes);
}

bool Conversation::Handle(const wire::Warm& request) {
  session().Warm(request.keys, reception_.stopping());
  return Reply(wire::Done());
}

bool Conversation::Handle(const wire::Remove& request) {
  return Reply(wire::Outcomes{session().Remove(request.keys, wire::DeadlineIn(request.budget_ns))});
}

bool Conversation::Handle(const wire::Clear& request) {
  return Reply(wire::Verdict{ErrorOf(session().Clear(wire::DeadlineIn(request.budget_ns)))});
}

bool Conversation::Handle(const wire::Flush& request) {
  return Reply(pass_.guest->Flush(request.losses_seen));
}

bool Conversation::Handle(const wire::GetStats& /*request*/) {
  return Reply(reception_.GetStats(pass_.guest.get()));
}

}  // namespace kvtier
