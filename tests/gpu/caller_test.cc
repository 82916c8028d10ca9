#include <sys/wait.h>
#include <unistd.h>

#include "gpu/gpu_rig.h"

namespace kvtier {
namespace {

Result<Gpu*> Locate(MemoryKind kind, const std::vector<std::span<std::byte>>& blocks) {
  BufferList buffers(kind);
  for (const auto block : blocks) buffers.Add(block.data(), block.size());
  return LocateBuffers(buffers);
}

auto IsRefused(const char* words) { return FailsWith(ErrorCode::kInvalidArgument, words); }

class LocateTest : public testing::Test {
 protected:
  /// No refusal may harm the context.
  void TearDown() override {
    ExpectCopies(Pages(Memory::kGpu, 1, 1000, 100), Pages(Memory::kPageable, 1, 1000, 1000));
  }

  const Memory gpu_memory_{Memory::kGpu, 4 * kMiB};
  const Memory host_memory_{Memory::kPageable, 4096};
  const std::span<std::byte> gpu_{gpu_memory_.data(), gpu_memory_.size()};
  const std::span<std::byte> host_{host_memory_.data(), host_memory_.size()};
};

TEST_F(LocateTest, TellsGpuMemoryFromHostMemory) {
  const Memory pinned(Memory::kRegion, 4096);
  EXPECT_EQ(Locate(MemoryKind::kDetect, {{}, gpu_.last(1), gpu_.first(7)}), gpu_memory_.gpu());
  EXPECT_EQ(Locate(MemoryKind::kDetect, {host_, {pinned.data(), 4096}}), nullptr);
  EXPECT_EQ(Locate(MemoryKind::kDetect, {{pinned.data(), 4096}}), nullptr);
  EXPECT_EQ(Locate(MemoryKind::kGpu, {}), nullptr);
}

TEST_F(LocateTest, RefusesAMixture) {
  EXPECT_THAT(Locate(MemoryKind::kGpu, {host_}), IsRefused("not in live GPU memory"));
  EXPECT_THAT(Locate(MemoryKind::kDetect, {gpu_, host_}), IsRefused("buffer 1 has 4096 bytes"));
  EXPECT_THAT(Locate(MemoryKind::kDetect, {host_, gpu_}),
              IsRefused("first buffer is in host memory"));
}

TEST_F(LocateTest, RefusesAPieceThatPassesItsAllocation) {
  const Memory small(Memory::kGpu, 1000);
  EXPECT_THAT(Locate(MemoryKind::kGpu, {{small.data(), 1001}}), IsRefused("pass the end"));
  EXPECT_THAT(Locate(MemoryKind::kGpu, {gpu_, {gpu_.data() + 1, size_t{1} << 60}}),
              IsRefused("pass the end"));
}

TEST_F(LocateTest, RefusesFreedMemory) {
  std::span<std::byte> freed;
  {
    const Memory memory(Memory::kGpu, 8 * kMiB);
    freed = {memory.data(), memory.size()};
  }
  EXPECT_THAT(Locate(MemoryKind::kGpu, {gpu_, freed}), IsRefused("not in live GPU memory"));
  EXPECT_THAT(Locate(MemoryKind::kDetect, {freed}), IsRefused("neither"));
}

TEST_F(LocateTest, FollowsAPieceAcrossTheMappingsOfOneReservation) {
  constexpr size_t kPart = 2 * kMiB;
  cuda::Address start = 0;
  Must(cuda::cuMemAddressReserve(&start, 8 * kPart, 0, 0, 0));
  const cuda::AllocationProperties properties;
  for (const size_t part : {0, 1, 3}) {
    cuda::Allocation allocation = 0;
    Must(cuda::cuMemCreate(&allocation, kPart, &properties, 0));
    Must(cuda::cuMemMap(start + part * kPart, kPart, 0, allocation, 0));
    Must(cuda::cuMemRelease(allocation));
  }
  const cuda::Access access;
  Must(cuda::cuMemSetAccess(start, 2 * kPart, &access, 1));
  const std::span all(std::bit_cast<std::byte*>(start), 8 * kPart);

  EXPECT_EQ(Locate(MemoryKind::kDetect, {all.first(2 * kPart)}), gpu_memory_.gpu());
  EXPECT_THAT(Locate(MemoryKind::kGpu, {all.first(2 * kPart + 1)}), IsRefused("pass the end"));
  EXPECT_THAT(Locate(MemoryKind::kGpu, {all.first(1), all.last(1)}), IsRefused("not in live"));
  EXPECT_THAT(Locate(MemoryKind::kGpu, {all.subspan(3 * kPart, 1)}), IsRefused("buffer 0"));
}

TEST_F(LocateTest, RefusesGpuMemoryInAForkedChild) {
  const pid_t child = fork();
  if (child == 0) {
    const auto located = Locate(MemoryKind::kGpu, {gpu_});
    std::byte byte{};
    const bool host_works = Locate(MemoryKind::kDetect, {{&byte, 1}}) == nullptr;
    _exit(testing::Value(located, IsRefused("forked")) && host_works ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(StreamFence, WaitsForWhatTheStreamHadAndNoMore) {
  const Memory memory(Memory::kGpu, 1);
  void* const stream = MakeStream();
  Blocker earlier(stream);
  const auto fence = StreamFence::Record(*memory.gpu(), reinterpret_cast<uintptr_t>(stream));
  ASSERT_TRUE(fence);
  const Blocker later(stream);
  EXPECT_EQ((*fence)->Await(Now() + std::chrono::milliseconds(5)), Status::kTimeout);
  earlier.Release();
  EXPECT_EQ((*fence)->Await(Now() + std::chrono::seconds(20)), Status::kOk);
}

TEST(StreamFence, RefusesANumberThatIsNoStream) {
  const Memory memory(Memory::kGpu, 1);
  EXPECT_THAT(StreamFence::Record(*memory.gpu(), 7), IsRefused("0x7 is not a stream"));
}

}  // namespace
}  // namespace kvtier
