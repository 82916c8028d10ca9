#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/mapping.h"
#include "gpu/gpu.h"
#include "host/client/ledger.h"
#include "host/client/peers.h"
#include "host/protocol/channel.h"
#include "tier/tier_port.h"

namespace kvtier {

/// One store's connections to one owner, and that owner's tiers as they are mapped here. Each call
/// has a connection to itself. One more, the anchor, shows whether the owner is alive, and keeps
/// this store's holds valid for as long as the link exists. Thread-safe.
class Link {
 public:
  enum class State : uint8_t {
    kUp,
    kSilent,  ///< A call timed out, and the owner has not answered since.
    kCut,     ///< A connection ended. The owner is probably on its way out.
  };

  /// A connection that carries one call at a time.
  struct Line {
    explicit Line(wire::Channel connected) : channel(std::move(connected)) {}

    wire::Channel channel;
    Mapping buffer;
    std::optional<HostRegion> region;
  };

  /// Who the store says that it is.
  struct Identity {
    std::string tenant;
    std::string token;
    std::string name_space;
  };

  /// Fails with kIo if nobody listens at `socket`, and with kConfig if the owner will never agree.
  static Result<std::shared_ptr<Link>> Open(const std::filesystem::path& socket, Identity identity,
                                            const Config& config, Deadline deadline);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  /// Tends the anchor until the owner has gone or Unwatch() is called. It calls `recovered` each
  /// time that the state returns to kUp.
  void Watch(const std::function<void()>& recovered);
  void Unwatch();

  [[nodiscard]] State state() const { return state_; }
  /// How often, and when last, a connection was cut.
  [[nodiscard]] uint64_t cuts() const { return cuts_; }
  [[nodiscard]] TimePoint cut_at() const { return cut_at_; }

  /// Null unless the link is up, and a line is free by the deadline.
  std::unique_ptr<Line> TakeLine(Deadline deadline);
  void ReturnLine(std::unique_ptr<Line> line);
  /// Closes a line that is in the middle of something. If it waited since `start` for an owner that
  /// did not answer, other calls stop waiting too.
  void DiscardLine(std::unique_ptr<Line> line, std::optional<TimePoint> start);
  /// Ends a hold, now or soon. It blocks only after Unwatch(), and times out at most once.
  void Drop(uint64_t number);

  /// Null for a tier that this process cannot reach, or need not for buffers on `gpu`.
  TierPort* Port(size_t tier, const Gpu* gpu);
  std::vector<uint64_t> TakeDeviceReads();
  /// Null unless this process may, and can, reach other nodes itself.
  Peers* peers();
  std::shared_ptr<const Scope> ScopeAt(uint64_t generation);
  WorkerPool& workers() { return *workers_; }
  [[nodiscard]] const wire::Welcome& welcome() const { return welcome_; }
  [[nodiscard]] const std::shared_ptr<Ledger>& ledger() const { return ledger_; }

 private:
  /// A tier is opened at its first use, so that a store pays for neither threads nor a GPU context
  /// that it does not need.
  struct SharedTier {
    TierLayout layout;
    std::vector<Descriptor> descriptors;
    std::once_flag opened;
    std::unique_ptr<TierPort> port;
    std::atomic<TierPort*> ready = nullptr;
  };

  Link(std::filesystem::path socket, Identity identity, const Config& config);
  /// Connects, and gets the answer to a Hello.
  template <typename Answer>
  Result<wire::Channel> Dial(Answer& answer, Deadline deadline);
  Result<> Attach(const Config& config, Deadline deadline);
  void Suspect(State state);
  void SendDrops();

  const std::filesystem::path socket_;
  const Identity identity_;
  const std::chrono::nanoseconds call_time_;
  const std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
  std::shared_ptr<WorkerPool> workers_;
  Descriptor door_;  // The socket's file, which leads to this owner even after it is deleted.
  wire::Welcome welcome_;
  std::optional<wire::Channel> anchor_;
  Descriptor wake_;

  std::atomic<State> state_ = State::kUp;
  std::atomic<uint64_t> cuts_ = 0;
  std::atomic<TimePoint> cut_at_{};
  std::atomic<bool> unwatched_ = false;

  std::mutex mutex_;
  std::condition_variable line_free_;
  std::vector<std::unique_ptr<Line>> idle_;  // The last used is reused first.
  size_t lines_ = 0;
  std::vector<uint64_t> drops_;
  std::shared_ptr<const Scope> scope_;
  std::vector<SharedTier> tiers_;
  std::once_flag peers_opened_;
  std::unique_ptr<Peers> peers_;
};

/// One call's use of a line. After a step fails, so does every later one.
class Call {
 public:
  Call(Link& link, Deadline deadline);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  template <typename Message>
  bool Send(const Message& message) {
    return line_ && (line_->channel.Send(message, deadline_) || Fail());
  }
  template <typename Message>
  bool Receive(Message& message) {
    if (!line_) return false;
    line_->channel.Anticipate();
    return line_->channel.Receive(message, deadline_) || Fail();
  }
  template <typename Request, typename Reply>
  bool Ask(const Request& request, Reply& reply) {
    return Send(request) && Receive(reply);
  }
  /// Also for a reply that makes no sense. Returns false.
  bool Fail();
  /// Stops waiting for a reply, and holds that against nobody.
  void Abandon();

  explicit operator bool() const { return line_ != nullptr; }
  Link::Line& line() { return *line_; }
  [[nodiscard]] Deadline deadline() const { return deadline_; }
  [[nodiscard]] uint64_t budget_ns() const { return wire::BudgetFor(deadline_); }
  /// For the blocks that got no answer: kTimeout, or `otherwise`.
  [[nodiscard]] Status Unanswered(Status otherwise) const {
    return Now() >= deadline_ ? Status::kTimeout : otherwise;
  }

 private:
  Link& link_;
  const TimePoint start_ = Now();
  const Deadline deadline_;
  const int exceptions_ = std::uncaught_exceptions();
  std::unique_ptr<Link::Line> line_;
};

}  // namespace kvtier
