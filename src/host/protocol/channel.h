#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/descriptor.h"
#include "host/protocol/messages.h"

namespace kvtier::wire {

/// A message as it arrived: its type in one byte, and then its fields.
class Packet {
 public:
  Packet() = default;
  explicit Packet(std::span<const std::byte> bytes) : bytes_(bytes.begin(), bytes.end()) {}

  template <typename Message>
  [[nodiscard]] bool Is() const {
    return !bytes_.empty() && bytes_.front() == std::byte{TypeOf<Message>()};
  }

  /// False unless it is exactly one such message. Views in it last as long as this packet.
  template <typename Message>
  [[nodiscard]] bool Parse(Message& message) const {
    if (!Is<Message>()) return false;
    Decoder decoder({bytes_.data() + 1, bytes_.size() - 1});
    return decoder.Take(message) && decoder.empty();
  }

 private:
  std::vector<std::byte> bytes_;
};

/// Messages over a stream socket, each after its length in four bytes. For one thread at a time,
/// but any may call Shut().
class Channel {
 public:
  /// Why the last Send() or Receive() failed. After kTimeout, either may be tried again, but a
  /// message that was sent in part needs Resume().
  enum class Fault : uint8_t { kNone, kTimeout, kClosed, kTooLong };

  /// Unless it `takes_descriptors`, the kernel discards those that are sent to it.
  Channel(Descriptor socket, bool takes_descriptors)
      : socket_(std::move(socket)), takes_descriptors_(takes_descriptors) {}

  template <typename Message>
  bool Send(const Message& message, Deadline deadline, std::span<const int> descriptors = {}) {
    out_.Reset();
    out_.Put(uint32_t{0});
    out_.Put(TypeOf<Message>());
    out_.Put(message);
    return Transmit(deadline, descriptors);
  }

  /// Goes on with a Send() that timed out, whose descriptors must still be there.
  bool Resume(Deadline deadline);

  /// Waits a moment for something to arrive, without sleeping. For a reply that is about to come,
  /// since a core that has gone idle takes longer to wake than most requests take to serve.
  void Anticipate() const;
  /// What has arrived is returned even after the deadline.
  std::optional<Packet> Receive(Deadline deadline);
  /// For a message that holds no views.
  template <typename Message>
  bool Receive(Message& message, Deadline deadline) {
    const std::optional<Packet> packet = Receive(deadline);
    return packet && packet->Parse(message);
  }
  /// Those that came with the last message that had any.
  std::vector<Descriptor> TakeDescriptors() { return std::exchange(descriptors_, {}); }

  /// False if the other end had closed by the time that the last message was read.
  bool Attended() { return !hung_up_ || Fail(Fault::kClosed); }

  /// Takes shutdown(2)'s argument.
  void Shut(int how) const;
  /// Discards what arrives until the other end closes.
  void AwaitClose();

  [[nodiscard]] Fault fault() const { return fault_; }
  [[nodiscard]] int socket() const { return socket_.get(); }

 private:
  bool Transmit(Deadline deadline, std::span<const int> descriptors);
  bool ReadMore(size_t wanted_bytes, Deadline deadline);
  bool Await(short events, Deadline deadline);  // NOLINT(*-runtime-int): poll's own type.
  bool Fail(Fault fault);

  Descriptor socket_;
  bool takes_descriptors_;
  bool hung_up_ = false;
  Fault fault_ = Fault::kNone;
  Encoder out_;
  std::span<std::byte> unsent_;
  std::span<const int> unsent_descriptors_;
  std::vector<std::byte> in_;
  size_t received_ = 0;
  std::vector<Descriptor> descriptors_;
};

}  // namespace kvtier::wire
