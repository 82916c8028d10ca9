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

/// The spans of time that a Conversation goes by. None of them ends a loan.
struct Pacing {
  /// A client that takes longer may be frozen, so writers stop waiting for its pins.
  std::chrono::nanoseconds prompt_answer = std::chrono::milliseconds(250);
  /// A GPU can go on copying into the pool for a moment after its process has died.
  std::chrono::nanoseconds dead_writer = std::chrono::seconds(1);
};

/// Serves one connection, on one thread. It believes nothing that the client sends or writes.
///
/// Memory that the client may be using is held in members, so it is given up only when the client
/// returns it or this is destroyed. Each handler returns false to end the connection.
class Conversation {
 public:
  /// `greeting` is held until the client has proved who it is.
  Conversation(Reception& reception, Descriptor socket, bool foreign,
               Allowance::Share greeting = {}, Pacing pacing = {});

  /// Returns once the client has closed its end, or after Interrupt().
  void Run();
  /// For another thread.
  void Interrupt();
  /// After Run(): flushes the guest, and tells its anchor how that went.
  void SayFarewell();

 private:
  /// What a frame takes of its guest's allowances.
  struct Grant {
    explicit operator bool() const { return memory && disk; }
    Allowance::Share memory;
    Allowance::Share disk;
  };
  /// The pins of one Loans message.
  struct Frame {
    explicit Frame(const Stack& stack) : lent(stack) {}
    Grant grant;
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
    return channel_.Send(message, Deadline(), descriptors) || FinishReply();
  }
  /// Waits for a client whose socket is full.
  bool FinishReply();
  /// For a client that may never answer: releases the pins that it has not been told of, and has
  /// writers stop waiting for the rest.
  void StandAside();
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

  bool Handle(const wire::Locate& request);

  /// Adds to `rooms` where the offered blocks go, and returns those that stay.
  std::vector<WriteOp*> DirectOffer(wire::Rooms& rooms, Deadline deadline);
  bool NoteSent(const net::Directions& directions, const wire::Publish& publish);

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
  const Pacing pacing_;
  Allowance::Share greeting_;
  wire::Channel channel_;
  std::atomic<bool> anchor_ = false;
  Reception::Pass pass_;
  std::deque<Frame> frames_;
  /// The pins of a Borrow that are in no frame yet, and how often StandAside() has taken them.
  std::optional<LentBlocks> untold_;
  uint64_t stalls_ = 0;
  std::optional<Offered> offered_;
  /// Holds that the client has been sent, and has not confirmed.
  std::vector<uint64_t> unconfirmed_;
  Allowance::Share buffer_share_;
  Mapping buffer_;
};

}  // namespace kvtier
