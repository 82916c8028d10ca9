#include "device/label.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/clock.h"
#include "base/error.h"
#include "base/random.h"
#include "block/record.h"

namespace kvtier {
namespace {

constexpr std::array<char, 16> kLabelMagic = {"kvtier-device"};
/// No signature is known to lie here.
constexpr uint64_t kStateAt = 7 * kMiB;
constexpr auto kLabelPatience = std::chrono::seconds(1);

struct LabelStart {
  std::array<char, 16> magic;
  uint64_t version;
  uint64_t id;
  uint64_t size_bytes;
};

template <typename Fields>
constexpr size_t kSealedBytes = sizeof(Fields) + sizeof(uint64_t);

bool AllZeros(std::span<const std::byte> bytes) {
  return bytes.front() == std::byte{0} &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

Result<> TransferAll(Device& device, const std::string& name, IoKind kind, uint64_t offset,
                     std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    iovec vector{bytes.data(), bytes.size()};
    const int64_t moved = device.Transfer({kind, false, offset, {&vector, 1}});
    if (moved == -EINTR) continue;
    if (moved <= 0) {
      return FailErrno(kind == IoKind::kRead ? "read" : "write", name,
                       moved == 0 ? EIO : static_cast<int>(-moved));
    }
    offset += static_cast<uint64_t>(moved);
    bytes = bytes.subspan(static_cast<size_t>(moved));
  }
  return {};
}

/// The fields lie within one sector, so they are written whole or not at all.
template <typename Fields>
Result<> WriteSealedPage(Device& device, const std::string& name, uint64_t offset,
                         const Fields& fields) {
  const Mapping page(kPageBytes);
  Emit(page.data(), fields);
  SealWithCrc({page.data(), kSealedBytes<Fields>});
  KVTIER_TRY(TransferAll(device, name, IoKind::kWrite, offset, {page.data(), kPageBytes}));
  return device.Sync();
}

}  // namespace

Result<DriveEnds> DriveEnds::Read(Device& device, const std::string& name) {
  if (device.size_bytes() < kMinDriveBytes) {
    return Fail(ErrorCode::kIo, "{} holds {} KiB, and a drive needs at least {} MiB", name,
                device.size_bytes() / kKiB, kMinDriveBytes / kMiB);
  }
  DriveEnds ends;
  std::byte* bytes = ends.bytes_.data();
  KVTIER_TRY(TransferAll(device, name, IoKind::kRead, 0, {bytes, kHeadBytes}));
  KVTIER_TRY(TransferAll(device, name, IoKind::kRead, device.size_bytes() - kTailBytes,
                         {bytes + kHeadBytes, kTailBytes}));
  return ends;
}

bool DriveEnds::blank() const { return AllZeros(head()) && AllZeros(tail()); }

std::optional<uint64_t> DriveEnds::label_id() const {
  const auto start = Load<LabelStart>(head().data());
  if (start.magic != kLabelMagic || !HasValidCrc(head().first(kSealedBytes<LabelStart>)))
    return std::nullopt;
  return start.id;
}

// An abstract socket's name has no file, so it is one for all users and goes with its process.
Result<Descriptor> LockLabel(uint64_t id, const std::string& name) {
  Descriptor lock = Descriptor::Make([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); });
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = fmt::format("kvtier-device-{:016x}", id)
                            .copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  const Deadline patience = Now() + kLabelPatience;
  for (Backoff backoff; bind(lock.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0;) {
    if (errno != EADDRINUSE) return FailErrno("lock", name);
    if (backoff.Wait(patience)) continue;
    return Fail(ErrorCode::kUnavailable,
                "{} is in use: another store has it, or a copy of it, under some name", name);
  }
  return lock;
}

Result<> Label::Write(Device& device, const std::string& name) {
  const Mapping zeros(DriveEnds::kHeadBytes);
  KVTIER_TRY(TransferAll(device, name, IoKind::kWrite, 0, {zeros.data(), DriveEnds::kHeadBytes}));
  KVTIER_TRY(TransferAll(device, name, IoKind::kWrite, device.size_bytes() - DriveEnds::kTailBytes,
                         {zeros.data(), DriveEnds::kTailBytes}));
  KVTIER_TRY(device.Sync());
  return WriteSealedPage(device, name, 0,
                         LabelStart{kLabelMagic, kFormatVersion, RandomId(), device.size_bytes()});
}

Result<std::shared_ptr<Label>> Label::From(const DriveEnds& ends, std::shared_ptr<Device> device,
                                           std::string name) {
  if (!ends.label_id())
    return Fail(ErrorCode::kIo, "{} has not been prepared with `kvtier format`", name);
  const std::span<const std::byte> head = ends.head();
  const auto start = Load<LabelStart>(head.data());
  if (start.version > kFormatVersion) {
    return Fail(ErrorCode::kIo,
                "{} is in format {}, and this release reads format {}; upgrade kvtier", name,
                start.version, kFormatVersion);
  }
  if (start.size_bytes != device->size_bytes()) {
    return Fail(ErrorCode::kIo, "{} has changed its size since `kvtier format`", name);
  }
  if (!AllZeros(head.first(kStateAt).subspan(kSealedBytes<LabelStart>)) ||
      !AllZeros(head.subspan(kStateAt + kSealedBytes<State>)) || !AllZeros(ends.tail())) {
    return Fail(ErrorCode::kIo, "another program has written to {} since `kvtier format`", name);
  }
  std::shared_ptr<Label> label(new Label(std::move(device), std::move(name), start.id));
  label->state_ = label->attempted_ = StateIn(head.subspan(kStateAt));
  return label;
}

Label::State Label::StateIn(std::span<const std::byte> page) {
  return HasValidCrc(page.first(kSealedBytes<State>)) ? Load<State>(page.data()) : State();
}

Result<> Label::Lock() {
  return LockLabel(id_, name_).map([&](Descriptor lock) { lock_ = std::move(lock); });
}

Extent Label::addresses() const {
  return {DriveEnds::kHeadBytes,
          device_->size_bytes() - DriveEnds::kHeadBytes - DriveEnds::kTailBytes};
}

uint64_t Label::mark() {
  const std::scoped_lock lock(mutex_);
  return state_.mark;
}

ClearSum Label::clears() {
  const std::scoped_lock lock(mutex_);
  return {state_.clears_high, state_.clears_low};
}

Result<> Label::Update(std::optional<uint64_t> mark, std::optional<ClearSum> clears) {
  const std::scoped_lock lock(mutex_);
  State next = state_;
  next.id = id_;
  next.mark = mark.value_or(next.mark);
  if (clears) std::tie(next.clears_high, next.clears_low) = *clears;
  if (next == state_ && next == attempted_) return {};

  const Mapping page(kPageBytes);
  KVTIER_TRY(TransferAll(*device_, name_, IoKind::kRead, kStateAt, {page.data(), kPageBytes}));
  const State found = StateIn({page.data(), kPageBytes});
  if (found != state_ && found != attempted_)
    return Fail(ErrorCode::kIo, "another program or host has written to {}", name_);
  state_ = found;
  attempted_ = next;
  KVTIER_TRY(WriteSealedPage(*device_, name_, kStateAt, next));
  state_ = next;
  return {};
}

}  // namespace kvtier
