#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "net/messages.h"
#include "net/socket.h"

namespace kvtier::net {

tl::unexpected<Error> FailProtocol();

/// How long is left, for a request, and the inverse.
uint64_t BudgetOf(Deadline deadline);
Deadline DeadlineOf(uint64_t budget_ns);

/// A message as it arrived. It lasts until the connection next reads.
struct Frame {
  template <typename Message>
  [[nodiscard]] bool Parse(Message& message) const {
    wire::Decoder decoder(body);
    return kind == Message::kKind && decoder.Take(message) && decoder.empty();
  }

  Kind kind;
  std::span<const std::byte> body;
};

/// Messages, and the bare payloads between them, over a socket and whatever is layered on that. It
/// is of no more use after any error. Not thread-safe.
class Connection {
 public:
  explicit Connection(std::shared_ptr<Socket> socket) : socket_(std::move(socket)) {}

  /// Makes all that follows go over `stream`. False if the peer has sent ahead.
  [[nodiscard]] bool Layer(std::unique_ptr<Stream> stream);

  /// It goes out with the next Write() or Flush().
  template <typename Message>
  void Queue(const Message& message) {
    const size_t start = out_.bytes().size();
    out_.Put(uint32_t{0});
    out_.Put(Message::kKind);
    out_.Put(message);
    Emit(&out_.bytes()[start],
         static_cast<uint32_t>(out_.bytes().size() - start - sizeof(uint32_t)));
  }
  Result<> Flush(Deadline deadline) { return Write({}, deadline); }
  template <typename Message>
  Result<> Send(const Message& message, Deadline deadline) {
    Queue(message);
    return Flush(deadline);
  }
  Result<> Write(Slices from, Deadline deadline);
  /// Whether WriteFile() can be used.
  [[nodiscard]] bool bare() const { return !layer_ && sends_files_; }
  /// See Socket::WriteFile(). `memory` is where that part of the file is mapped.
  Result<> WriteFile(int file, uint64_t offset, iovec memory, Deadline deadline);

  Result<Frame> Next(Deadline deadline, uint32_t max_bytes = kMaxFrameBytes);
  /// Fails on any other message, and with its reason on a Refusal.
  template <typename Message>
  Result<> Expect(Message& message, Deadline deadline, uint32_t max_bytes = kMaxFrameBytes) {
    return Next(deadline, max_bytes).and_then([&](const Frame& frame) {
      return frame.Parse(message) ? Result<>() : Unexpected(frame);
    });
  }
  /// Fills the slices, which it uses up.
  Result<> Read(std::span<iovec> into, Deadline deadline);

  /// Aligned memory for whoever is using the connection.
  std::span<std::byte> Scratch(size_t size);
  [[nodiscard]] Socket& socket() const { return *socket_; }
  [[nodiscard]] uint64_t frames_read() const { return frames_read_; }

  /// For a server: calls `stalled` whenever the peer keeps it waiting for more than a moment, and
  /// gives up on one that moves no byte for `patience`.
  void Watch(std::function<void()> stalled, std::chrono::nanoseconds patience);

 private:
  static Result<> Unexpected(const Frame& frame);
  Stream& stream() { return layer_ ? *layer_ : *socket_; }
  template <typename Step>
  auto Patiently(Deadline deadline, Step step);
  Result<> Buffer(size_t size, Deadline deadline);

  const std::shared_ptr<Socket> socket_;
  std::unique_ptr<Stream> layer_;
  bool sends_files_ = true;
  wire::Encoder out_;
  std::vector<iovec> gathered_;
  std::vector<std::byte> in_;
  std::span<std::byte> unread_;
  std::vector<std::byte> scratch_;
  uint64_t frames_read_ = 0;
  std::function<void()> stalled_;
  std::chrono::nanoseconds patience_{};
};

/// Adds a slice, or lengthens the last.
inline void Append(std::vector<iovec>& slices, std::byte* data, size_t size) {
  if (!slices.empty() &&
      static_cast<std::byte*>(slices.back().iov_base) + slices.back().iov_len == data) {
    slices.back().iov_len += size;
  } else if (size > 0) {
    slices.push_back({data, size});
  }
}

inline void Append(std::vector<iovec>& slices, Pieces pieces, Range range) {
  ForEachPiece(pieces, range, [&](const Piece& piece) { Append(slices, piece.data, piece.size); });
}

}  // namespace kvtier::net
