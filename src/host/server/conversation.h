#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/mapping.h"
#include "host/protocol/channel.h"
#include "host/server/lent_blocks.h"
#include "host/server/reception.h"

namespace kvtier {

/// Serves one connection, on one thread. It believes nothing that the client sends or writes.
///
/// Memory that the client may be using is held in members, so it is given up only when the client
/// returns it or this is destroyed. Each handler returns false to end the connection.
class Conversation {
 public:
  /// `greeting` is held until the client has proved who it is.
  Conversation(Reception& reception, Descriptor socket, bool foreign,
               Allowance::Share greeting = {});

  /// Returns once the client has closed its end, or after Interrupt().
  void Run();
  /// For another thread.
  void Interrupt();
  /// After Run(): flushes the guest, and tells its anchor how that went.
  void SayFarewell();

 private:
  /// The pins of one Loans message.
  struct Frame {
    explicit Frame(const Stack& stack) : lent(stack) {}
    Allowance::Share share;
    LentBlocks lent;
    std::vector<uint64_t> wanted_bytes;
  };
  /// The room of one Offer.
  struct Offered {
    Allowance::Share share;
    std::vector<WriteOp> ops;
    Tier* tier = nullptr;
    std::optional<Leases> leases;
  };
  class Lending;

  bool Greet();
  bool Dispatch(const wire::Packet& packet);
  template <typename... Requests>
  bool HandleOneOf(const wire::Packet& packet);
  template <typename Message>
  bool Reply(const Message& message, std::span<const int> descriptors = {}) {
    return channel_.Send(message, Deadline::max(), descriptors);
  }
  /// Waits for a client that has pins or room. Returns nothing at the deadline too.
  std::optional<wire::Packet> AwaitClient(Deadline deadline);
  Session& session() { return pass_.guest->session(); }  // NOLINT(*-member-function-const)
  Stack& stack() { return session().pool().stack(); }

  bool Handle(const wire::Ping& request);
  bool Handle(const wire::Lookup& request);
  bool Handle(const wire::Find& request);
  bool Handle(const wire::Measure& request);
  bool Handle(const wire::Warm& request);
  bool Handle(const wire::Remove& request);
  bool Handle(const wire::Clear& request);
  bool Handle(const wire::Flush& request);
  bool Handle(const wire::GetStats& request);

  bool Handle(const wire::Borrow& request);
  /// Takes back the oldest frame.
  bool AwaitReturn(Deadline deadline);
  bool Handle(const wire::Offer& request);

  bool Handle(const wire::NewBuffer& request);
  bool Handle(const wire::BufferedGet& request);
  bool Handle(const wire::BufferedPut& request);

  bool Handle(const wire::View& request);
  bool Handle(const wire::Reserve& request);
  bool Handle(const wire::Commit& request);
  bool Handle(const wire::Drop& request);
  bool LendHolds(std::vector<Loan> loans);

  Reception& reception_;
  const bool foreign_;
  Allowance::Share greeting_;
  wire::Channel channel_;
  std::atomic<bool> anchor_ = false;
  Reception::Pass pass_;
  std::deque<Frame> frames_;
  std::optional<Offered> offered_;
  /// Holds that the client has been sent, and has not confirmed.
  std::vector<uint64_t> unconfirmed_;
  Allowance::Share buffer_share_;
  Mapping buffer_;
};

}  // namespace kvtier
