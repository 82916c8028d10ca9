#include "net/connection.h"

#include <array>
#include <cctype>

#include "base/error.h"

namespace kvtier::net {
namespace {

/// Enough for most messages at one read, and little enough that payloads are seldom copied twice.
constexpr size_t kReadAheadBytes = 8 * kKiB;
constexpr auto kMoment = std::chrono::milliseconds(50);
constexpr size_t kMaxReasonBytes = 500;

void Advance(std::span<iovec>& slices, size_t bytes) {
  for (; !slices.empty() && bytes >= slices.front().iov_len; slices = slices.subspan(1))
    bytes -= slices.front().iov_len;
  if (bytes == 0) return;
  slices.front() = {static_cast<std::byte*>(slices.front().iov_base) + bytes,
                    slices.front().iov_len - bytes};
}

}  // namespace

tl::unexpected<Error> FailProtocol() { return Fail(ErrorCode::kIo, "it broke the protocol"); }

uint64_t BudgetOf(Deadline deadline) {
  return static_cast<uint64_t>(std::max<int64_t>((deadline - Now()).count(), 0));
}

Deadline DeadlineOf(uint64_t budget_ns) {
  constexpr std::chrono::nanoseconds kLongest = std::chrono::hours(1);
  return Now() + std::chrono::nanoseconds(std::min<uint64_t>(budget_ns, kLongest.count()));
}

bool Connection::Layer(std::unique_ptr<Stream> stream) {
  if (layer_ || !unread_.empty()) return false;
  layer_ = std::move(stream);
  return true;
}

void Connection::Watch(std::function<void()> stalled, std::chrono::nanoseconds patience) {
  stalled_ = std::move(stalled);
  patience_ = patience;
}

template <typename Step>
auto Connection::Patiently(Deadline deadline, Step step) {
  using Outcome = decltype(step(deadline));
  const TimePoint start = Now();
  // A peer that always has a little more to give must not outlast the deadline.
  if (start >= deadline) return Outcome(Fail(ErrorCode::kTimeout, "no answer in time"));
  if (!stalled_) return step(deadline);
  Outcome outcome = step(std::min(deadline, start + kMoment));
  if (outcome || outcome.error().code != ErrorCode::kTimeout) return outcome;
  stalled_();
  return step(std::min(deadline, start + patience_));
}

Result<> Connection::Write(Slices from, Deadline deadline) {
  gathered_.clear();
  Append(gathered_, out_.bytes().data(), out_.bytes().size());
  gathered_.insert(gathered_.end(), from.begin(), from.end());
  if (gathered_.empty()) return {};
  for (std::span<iovec> rest = gathered_; !rest.empty();) {
    const auto sent = Patiently(deadline, [&](Deadline by) { return stream().Write(rest, by); });
    KVTIER_TRY(sent);
    Advance(rest, *sent);
  }
  out_.Reset();
  return layer_ ? Patiently(deadline, [&](Deadline by) { return layer_->Flush(by); }) : Result<>();
}

Result<> Connection::WriteFile(int file, uint64_t offset, iovec memory, Deadline deadline) {
  KVTIER_TRY(Flush(deadline));
  std::span<iovec> rest(&memory, 1);
  while (!rest.empty() && sends_files_) {
    const auto sent = Patiently(deadline, [&](Deadline by) {
      return socket_->WriteFile(file, offset, memory.iov_len, by);
    });
    if (!sent && sent.error().code == ErrorCode::kUnavailable) {
      sends_files_ = false;
      break;
    }
    KVTIER_TRY(sent);
    offset += *sent;
    Advance(rest, *sent);
  }
  return Write(rest, deadline);
}

Result<> Connection::Buffer(size_t size, Deadline deadline) {
  if (unread_.size() >= size) return {};
  size_t held = unread_.size();
  if (held > 0) std::memmove(in_.data(), unread_.data(), held);
  const size_t room = std::max(size, kReadAheadBytes);
  if (in_.size() < room) in_.resize(room);
  unread_ = {};
  while (held < size) {
    const std::array free = {iovec{in_.data() + held, room - held}};
    const auto got = Patiently(deadline, [&](Deadline by) { return stream().Read(free, by); });
    KVTIER_TRY(got);
    held += *got;
  }
  unread_ = {in_.data(), held};
  return {};
}

Result<Frame> Connection::Next(Deadline deadline, uint32_t max_bytes) {
  KVTIER_TRY(Buffer(sizeof(uint32_t), deadline));
  const auto size = Load<uint32_t>(unread_.data());
  if (size == 0 || size > max_bytes) return FailProtocol();
  unread_ = unread_.subspan(sizeof(size));
  KVTIER_TRY(Buffer(size, deadline));
  const Frame frame{static_cast<Kind>(unread_.front()), unread_.subspan(1, size - 1)};
  unread_ = unread_.subspan(size);
  ++frames_read_;
  return frame;
}

Result<> Connection::Unexpected(const Frame& frame) {
  Refusal refusal;
  if (!frame.Parse(refusal)) return FailProtocol();
  std::string reason(refusal.reason.substr(0, kMaxReasonBytes));
  std::ranges::replace_if(reason, [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
  return Fail(ErrorCode::kUnavailable, "it refused: {}", reason);
}

Result<> Connection::Read(std::span<iovec> into, Deadline deadline) {
  while (!into.empty() && !unread_.empty()) {
    const size_t size = std::min(into.front().iov_len, unread_.size());
    std::memcpy(into.front().iov_base, unread_.data(), size);
    unread_ = unread_.subspan(size);
    Advance(into, size);
  }
  while (!into.empty()) {
    const auto got = Patiently(deadline, [&](Deadline by) { return stream().Read(into, by); });
    KVTIER_TRY(got);
    Advance(into, *got);
  }
  return {};
}

std::span<std::byte> Connection::Scratch(size_t size) {
  if (scratch_.size() < size + kPageBytes) scratch_.resize(size + kPageBytes);
  return {scratch_.data() + -reinterpret_cast<uintptr_t>(scratch_.data()) % kPageBytes, size};
}

}  // namespace kvtier::net
