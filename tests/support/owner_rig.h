#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "host/owner.h"
#include "support/rig.h"
#include "tier/tier_port.h"

namespace kvtier {

/// A budget that no test runs out of.
inline constexpr uint64_t kAmpleNs = 120'000'000'000;

/// One connection to an owner, driven by hand. A step that cannot be taken throws.
class RawClient {
 public:
  explicit RawClient(const std::filesystem::path& socket);

  template <typename Message>
  void Send(const Message& message) {
    if (!channel_.Send(message, Patience())) throw std::runtime_error("the owner has hung up");
  }
  template <typename Reply>
  Reply Next() {
    Reply reply;
    if (!channel_.Receive(reply, Patience())) throw std::runtime_error("not the expected reply");
    return reply;
  }
  template <typename Reply, typename Request>
  Reply Ask(const Request& request) {
    Send(request);
    return Next<Reply>();
  }
  /// Sends Versions and `hello`.
  template <typename Reply>
  Reply Greet(const wire::Hello& hello) {
    Send(wire::Versions());
    return Ask<Reply>(hello);
  }
  void SendBytes(std::string_view bytes);
  /// Waits for a reply, and leaves it unread.
  void AwaitReply();
  /// Whether the next thing to come is the end of the stream.
  bool HungUp();
  void Close();

  Mapping NewBuffer(uint64_t bytes);
  /// Through a new buffer. The blocks are Payload()s, and Get() checks each hit.
  Statuses Put(const Names& keys, size_t size);
  Statuses Get(const Names& keys, size_t size);

  wire::Channel& channel() { return channel_; }

 private:
  static Deadline Patience() { return Now() + std::chrono::seconds(60); }

  wire::Channel channel_;
};

/// Requests for whole blocks of one size. They point into `keys`.
wire::Borrow BorrowOf(const Names& keys, size_t size, uint64_t budget_ns = kAmpleNs);
wire::Offer OfferOf(const Names& keys, size_t size, uint64_t budget_ns = kAmpleNs);
wire::BufferedGet BufferedGetOf(const Names& keys, size_t size);

/// An attached store, driven by hand: its anchor, and the tiers that it was given.
class Visitor {
 public:
  /// The views in `hello` must outlive it.
  explicit Visitor(std::filesystem::path socket, wire::Hello hello = {.name_space = "test"});

  /// Another connection of the same guest.
  [[nodiscard]] RawClient Line() const;
  /// Reads the blocks that are lent, and checks each hit against its Payload().
  wire::Return Read(const wire::Loans& loans, const Names& keys);
  /// Takes Loans and returns them until every key is answered.
  Statuses ReadAll(RawClient& line, const Names& keys);
  /// Writes each key's Payload() in its room.
  void Fill(const wire::Rooms& rooms, const Names& keys);

  RawClient anchor;
  wire::Welcome welcome;
  std::vector<std::unique_ptr<TierPort>> ports;  ///< Null for a tier that was not shared.

 private:
  [[nodiscard]] Scope ScopeAt(uint64_t generation) const;

  std::filesystem::path socket_;
  wire::Hello hello_;
};

/// A Rig whose pool is served at socket(), and at `host.tenant_socket` if that is set.
class OwnerRig : public Rig {
 protected:
  void Serve(std::vector<TierConfig> tiers);
  /// Leaves these blocks on disk only, and serves.
  void ServeCold(std::vector<TierConfig> tiers, const Names& keys, size_t size);
  void TearDown() override;

  [[nodiscard]] std::filesystem::path socket() const { return root_ / "socket"; }
  uint64_t Pinned();
  bool Unpinned() {
    return Eventually([&] { return Pinned() == 0; });
  }

  std::unique_ptr<Owner> owner_;
};

}  // namespace kvtier
