#include "device/device_suite.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <thread>
#include <vector>

#include "base/mapping.h"
#include "base/random.h"
#include "device/file_device.h"
#include "device/io_queue.h"

namespace kvtier {
namespace {

/// No two sectors of it are equal, and it differs from what any earlier test left.
Mapping Noise(uint64_t size) {
  Mapping bytes(size);
  const uint64_t seed = RandomId();
  for (uint64_t at = 0; at < size; at += 512) Emit(bytes.data() + at, seed + at);
  return bytes;
}

bool Equal(const Mapping& a, const Mapping& b) {
  return std::memcmp(a.data(), b.data(), a.size()) == 0;
}

void Skip(IoRequest& request, uint64_t bytes) {
  request.offset += bytes;
  while (bytes > 0) {
    iovec& first = request.vectors.front();
    const uint64_t taken = std::min<uint64_t>(bytes, first.iov_len);
    first = {static_cast<std::byte*>(first.iov_base) + taken, first.iov_len - taken};
    if (first.iov_len == 0) request.vectors = request.vectors.subspan(1);
    bytes -= taken;
  }
}

bool Move(Device& device, IoKind kind, uint64_t offset, std::vector<iovec> vectors) {
  for (IoRequest request{kind, false, offset, vectors}; !request.vectors.empty();) {
    const int64_t moved = device.Transfer(request);
    if (moved <= 0) return false;
    Skip(request, moved);
  }
  return true;
}

bool Move(Device& device, IoKind kind, uint64_t offset, const Mapping& bytes) {
  return Move(device, kind, offset, {{bytes.data(), bytes.size()}});
}

/// The memory in pieces, last first, so that no two can be joined.
std::vector<iovec> Backwards(const Mapping& bytes, uint64_t piece_bytes) {
  std::vector<iovec> vectors;
  for (uint64_t end = bytes.size(); end > 0; end -= piece_bytes)
    vectors.push_back({bytes.data() + end - piece_bytes, piece_bytes});
  return vectors;
}

/// Moves all of `bytes` with `depth` transfers in flight at once, each in two pieces.
void MoveInQueue(IoQueue& queue, Device& device, IoKind kind, const Mapping& bytes, size_t depth) {
  TaskQueue threads("test-io", depth);
  const uint64_t each = bytes.size() / depth;
  std::deque<std::vector<iovec>> vectors;
  std::deque<Io> ios;
  for (uint64_t at = 0; at < bytes.size(); at += each) {
    std::byte* data = bytes.data() + at;
    vectors.push_back({{data, kPageBytes}, {data + kPageBytes, each - kPageBytes}});
    queue.Start(&ios.emplace_back(Io{&device, &threads, {kind, false, at, vectors.back()}}));
  }
  for (size_t left = depth; left > 0;) {
    Io* io = queue.Wait(Now() + std::chrono::minutes(2));
    ASSERT_NE(io, nullptr);
    EXPECT_GT(io->result, 0);
    if (io->result > 0) Skip(io->request, io->result);
    if (io->result > 0 && !io->request.vectors.empty()) {
      queue.Start(io);
    } else {
      --left;
    }
  }
}

std::unique_ptr<IoQueue> QueueFor(const DeviceKind& kind, const Device& device) {
  return kind.has_io_uring ? MakeUringQueue(64, device.takes_commands()) : MakeThreadQueue();
}

}  // namespace

void AnyDevice::Reopen() {
  device_ = nullptr;
  auto opened = open_();
  ASSERT_TRUE(opened) << opened.error().message;
  device_ = *std::move(opened);
  ASSERT_TRUE(device_->Back({0, kTestDeviceBytes}));
}

TEST_P(AnyDevice, GivesBackWhatWasWrittenAndLeavesItsNeighbours) {
  for (const uint64_t size : {kPageBytes, 68 * kKiB, 5 * kMiB + kPageBytes}) {
    const Mapping around = Noise(size + 2 * kPageBytes);
    const Mapping written = Noise(size);
    ASSERT_TRUE(Move(*device_, IoKind::kWrite, kMiB - kPageBytes, around));
    ASSERT_TRUE(Move(*device_, IoKind::kWrite, kMiB, written));
    std::memcpy(around.data() + kPageBytes, written.data(), size);
    const Mapping read(around.size());
    ASSERT_TRUE(Move(*device_, IoKind::kRead, kMiB - kPageBytes, read));
    EXPECT_TRUE(Equal(read, around)) << size;
  }
}

TEST_P(AnyDevice, GathersAndScattersInOrder) {
  const Mapping written = Noise(3 * kMiB);
  for (const uint64_t piece : {kPageBytes, 96 * kKiB, 3 * kMiB / 2}) {
    ASSERT_TRUE(Move(*device_, IoKind::kWrite, 0, Backwards(written, piece)));
    const Mapping first(piece);
    ASSERT_TRUE(Move(*device_, IoKind::kRead, 0, first));
    EXPECT_EQ(std::memcmp(first.data(), written.data() + written.size() - piece, piece), 0);
    const Mapping read(written.size());
    ASSERT_TRUE(Move(*device_, IoKind::kRead, 0, Backwards(read, piece)));
    EXPECT_TRUE(Equal(read, written)) << piece;
  }
}

TEST_P(AnyDevice, KeepsManyTransfersInFlight) {
  const auto queue = QueueFor(GetParam(), *device_);
  ASSERT_NE(queue, nullptr);
  for (const size_t depth : {4, 64}) {
    const Mapping written = Noise(8 * kMiB);
    MoveInQueue(*queue, *device_, IoKind::kWrite, written, depth);
    const Mapping alone(written.size());
    ASSERT_TRUE(Move(*device_, IoKind::kRead, 0, alone));
    EXPECT_TRUE(Equal(alone, written));
    const Mapping queued(written.size());
    MoveInQueue(*queue, *device_, IoKind::kRead, queued, depth);
    EXPECT_TRUE(Equal(queued, written));
  }
}

TEST_P(AnyDevice, ServesManyThreads) {
  std::vector<std::jthread> threads(40);
  for (uint64_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([this, i] {
      const Mapping written = Noise(64 * kKiB);
      const Mapping read(written.size());
      EXPECT_TRUE(Move(*device_, IoKind::kWrite, i * kMiB, written) &&
                  (i % 8 != 0 || device_->Sync()) &&
                  Move(*device_, IoKind::kRead, i * kMiB, read) && Equal(read, written));
    });
  }
}

TEST_P(AnyDevice, KeepsItsBytesWhenItIsOpenedAgain) {
  const Mapping written = Noise(kMiB);
  const uint64_t last = std::max(device_->size_bytes(), kTestDeviceBytes) - written.size();
  ASSERT_TRUE(Move(*device_, IoKind::kWrite, last, written));
  ASSERT_TRUE(device_->Sync());
  ASSERT_NO_FATAL_FAILURE(Reopen());
  const Mapping read(written.size());
  ASSERT_TRUE(Move(*device_, IoKind::kRead, last, read));
  EXPECT_TRUE(Equal(read, written));
}

TEST_P(AnyDevice, ReadsNothingPastItsEndAndGoesOnWorking) {
  const Mapping page(kPageBytes);
  iovec vector{page.data(), page.size()};
  TaskQueue threads("test-io", 1);
  const uint64_t end = std::max(device_->size_bytes(), kTestDeviceBytes);
  Io io{device_.get(), &threads, {IoKind::kRead, false, end, {&vector, 1}}};
  EXPECT_LE(device_->Transfer(io.request), 0);
  const auto queue = QueueFor(GetParam(), *device_);
  queue->Start(&io);
  ASSERT_EQ(queue->Wait(Now() + std::chrono::minutes(2)), &io);
  EXPECT_LE(io.result, 0);
  EXPECT_TRUE(Move(*device_, IoKind::kRead, 0, page));
}

TEST_P(AnyDevice, LetsOthersReadButNotWrite) {
  std::vector<Descriptor> copies;
  for (const int fd : device_->Share()) copies.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  ASSERT_EQ(copies.empty(), !GetParam().has_io_uring);
  if (copies.empty()) return;
  const auto other = AttachFileDevice(std::move(copies)).value();
  const Mapping written = Noise(kMiB);
  ASSERT_TRUE(Move(*device_, IoKind::kWrite, kMiB, written));
  EXPECT_FALSE(Move(*other, IoKind::kWrite, kMiB, Noise(kMiB)));
  // What they keep does not hold up the next owner.
  ASSERT_NO_FATAL_FAILURE(Reopen());
  const Mapping read(written.size());
  ASSERT_TRUE(Move(*other, IoKind::kRead, kMiB, read));
  EXPECT_TRUE(Equal(read, written));
}

}  // namespace kvtier
