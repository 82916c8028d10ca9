#include "host/protocol/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/stage_timer.h"

namespace kvtier::wire {
namespace {

constexpr size_t kLengthBytes = sizeof(uint32_t);
constexpr size_t kReadBytes = 16 * kKiB;
constexpr auto kSpin = std::chrono::microseconds(60);
/// The kernel's limit for one message.
constexpr size_t kMaxDescriptors = 253;

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes;
};

}  // namespace

bool Channel::Fail(Fault fault) {
  fault_ = fault;
  return false;
}

bool Channel::Await(short events, Deadline deadline) {  // NOLINT(*-runtime-int)
  pollfd watch{socket_.get(), events, 0};
  while (true) {
    const int64_t left = std::max<int64_t>(std::chrono::nanoseconds(deadline - Now()).count(), 0);
    const timespec timeout{left / std::nano::den, left % std::nano::den};
    const int ready = ppoll(&watch, 1, deadline == Deadline::max() ? nullptr : &timeout, nullptr);
    hung_up_ |= (watch.revents & POLLHUP) != 0;
    if (ready > 0) return true;
    if (ready == 0) return Fail(Fault::kTimeout);
    if (errno != EINTR) return Fail(Fault::kClosed);
  }
}

bool Channel::Transmit(Deadline deadline, std::span<const int> descriptors) {
  unsent_ = out_.bytes();
  unsent_descriptors_ = descriptors;
  if (unsent_.size() - kLengthBytes > kMaxMessageBytes || descriptors.size() > kMaxDescriptors) {
    return Fail(Fault::kTooLong);
  }
  Emit(unsent_.data(), static_cast<uint32_t>(unsent_.size() - kLengthBytes));
  return Resume(deadline);
}

bool Channel::Resume(Deadline deadline) {
  const StageTimer stage(Stage::kSocket);
  fault_ = Fault::kNone;
  std::span<std::byte>& rest = unsent_;
  std::span<const int>& descriptors = unsent_descriptors_;
  Control control;  // NOLINT(*-member-init): only the part that is filled in is sent.
  while (!rest.empty()) {
    iovec vector{rest.data(), rest.size()};
    msghdr message{.msg_iov = &vector, .msg_iovlen = 1};
    if (!descriptors.empty()) {
      control = {};
      message.msg_control = &control;
      message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
      cmsghdr* header = CMSG_FIRSTHDR(&message);
      *header = {CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
    }
    const ssize_t sent = sendmsg(socket_.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      rest = rest.subspan(static_cast<size_t>(sent));
      descriptors = {};
    } else if (errno != EAGAIN) {
      return Fail(Fault::kClosed);
    } else if (!Await(POLLOUT, deadline)) {
      return false;
    }
  }
  return true;
}

bool Channel::ReadMore(size_t wanted_bytes, Deadline deadline) {
  // The buffer grows with what has come, and not with what a peer has only announced.
  const size_t size = std::max(kReadBytes, std::min(wanted_bytes, 2 * received_));
  if (in_.size() < size) in_.resize(size);
  if (!Await(POLLIN, deadline)) return false;
  Control control;  // NOLINT(*-member-init): the kernel fills it in.
  iovec vector{in_.data() + received_, in_.size() - received_};
  msghdr message{.msg_iov = &vector,
                 .msg_iovlen = 1,
                 .msg_control = &control,
                 .msg_controllen = takes_descriptors_ ? sizeof(control) : 0};
  const ssize_t got = recvmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (got < 0 && errno == EAGAIN) return true;
  if (got <= 0) return Fail(Fault::kClosed);
  received_ += static_cast<size_t>(got);
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
      header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    descriptors_.clear();
    for (size_t i = 0; CMSG_LEN(i * sizeof(int)) < header->cmsg_len; ++i) {
      descriptors_.emplace_back(Load<int>(CMSG_DATA(header) + i * sizeof(int)));
    }
  }
  return true;
}

void Channel::Anticipate() const {
  const StageTimer stage(Stage::kSocket);
  pollfd watch{socket_.get(), POLLIN, 0};
  for (const TimePoint end = Now() + kSpin;
       received_ == 0 && poll(&watch, 1, 0) == 0 && Now() < end;) {
  }
}

std::optional<Packet> Channel::Receive(Deadline deadline) {
  const StageTimer stage(Stage::kSocket);
  fault_ = Fault::kNone;
  while (received_ < kLengthBytes) {
    if (!ReadMore(kLengthBytes, deadline)) return std::nullopt;
  }
  const size_t end = kLengthBytes + Load<uint32_t>(in_.data());
  if (end - kLengthBytes > kMaxMessageBytes) {
    fault_ = Fault::kTooLong;
    return std::nullopt;
  }
  while (received_ < end) {
    if (!ReadMore(end, deadline)) return std::nullopt;
  }
  Packet packet({in_.data() + kLengthBytes, end - kLengthBytes});
  received_ -= end;
  std::memmove(in_.data(), in_.data() + end, received_);
  return packet;
}

void Channel::Shut(int how) const { shutdown(socket_.get(), how); }

void Channel::AwaitClose() {
  do {
    received_ = 0;
  } while (ReadMore(0, Deadline::max()));
}

}  // namespace kvtier::wire
