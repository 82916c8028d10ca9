#include "device/gpu_device.h"
#include "gpu/gpu_rig.h"

namespace kvtier {
namespace {

using cuda::DoubleCalls;
using cuda::DoubleFail;
using testing::ExitedWithCode;

constexpr cuda::Code kUnknown = 999;

/// Runs a test's body in a new process, which has not used the driver.
void InNewProcess(const std::function<void()>& body, const char* log = "") {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      {
        body();
        std::exit(testing::Test::HasFailure() ? 1 : 0);
      },
      ExitedWithCode(0), log);
}

TEST(Double, FaultsIfTheCpuTouchesGpuMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Memory memory(Memory::kGpu, 4096);
  EXPECT_DEATH(Preload(memory.data()), "");
}

TEST(GpuEngine, NeverStartsTheDriverForHostMemory) {
  InNewProcess([] {
    const Mapping memory(4096);
    const HostRegion region({memory.data(), 4096}, [] { return 4096; });
    BufferList buffers(MemoryKind::kDetect);
    buffers.Add(memory.data(), 4096);
    EXPECT_EQ(LocateBuffers(buffers), nullptr);
    EXPECT_EQ(DoubleCalls("cuInit"), 0);
  });
}

TEST(GpuEngine, RecoversFromRunningOutOfMemoryAtItsStart) {
  InNewProcess([] {
    UseGpu();
    cuda::Address address = 0;
    Must(cuda::cuMemAlloc_v2(&address, 100));
    BufferList buffers(MemoryKind::kGpu);
    buffers.Add(std::bit_cast<void*>(address), 100);
    DoubleFail("cuMemAlloc_v2", cuda::kOutOfMemory, 1, 1);
    EXPECT_THAT(LocateBuffers(buffers),
                FailsWith(ErrorCode::kUnavailable, "on GPU 0: CUDA_ERROR_OUT_OF_MEMORY"));
    ExpectCopies(Pages(Memory::kGpu, 1, 1000, 100), Pages(Memory::kPageable, 1, 1000, 1000));
  });
}

TEST(GpuEngine, WarnsOnceAndGoesOnIfPinningIsRefused) {
  InNewProcess(
      [] {
        constexpr size_t kSize = HostRegion::kStepBytes + kMiB;
        const Pages gpu(Memory::kGpu, 1, kSize, 65536);
        const Pages host(Memory::kPageable, 1, kSize, kSize);
        const Mapping more(4096);
        DoubleFail("cuMemHostRegister_v2", cuda::kOutOfMemory, 1, 100);
        const HostRegion region({host.memory.data(), kSize}, [] { return kSize; });
        EXPECT_TRUE(Eventually([] { return DoubleCalls("cuMemHostRegister_v2") == 2; }));
        const HostRegion second({more.data(), 4096}, [] { return 4096; });
        EXPECT_TRUE(Eventually([] { return DoubleCalls("cuMemHostRegister_v2") == 3; }));
        ExpectCopies(gpu, host);
        EXPECT_EQ(region.registered_bytes(), HostRegion::kStepBytes);
      },
      "^[^\n]*after 8 of 9 MiB[^\n]*ulimit -l[^\n]*\n$");
}

TEST(GpuEngine, ExitsWhileItIsPinning) {
  InNewProcess([] {
    const Memory gpu(Memory::kGpu, 1);
    Mapping memory(16 * kGiB);
    auto region = std::make_unique<HostRegion>(std::span(memory.data(), memory.size()),
                                               [] { return UINT64_MAX; });
    EXPECT_TRUE(Eventually([&] { return region->registered_bytes() > 0; }));
    Abandon(std::move(region));
    Abandon(std::move(memory));
  });
}

TEST(GpuEngine, ReportsAFailureMidwayWithNothingLeftInFlight) {
  const Pages gpu(Memory::kGpu, 9, kMiB, 8192);
  const Pages host(Memory::kRegion, 9, kMiB, kMiB);
  const auto blocks = Payloads(Chain("b", 9), kMiB);
  gpu.Fill(blocks);
  for (const char* function : {"cuLaunchKernel", "cuMemcpyAsync", "cuStreamSynchronize"}) {
    DoubleFail(function, kUnknown, 1, 1);
    EXPECT_THAT(CopyAll(host.buffers, nullptr, gpu.buffers, gpu.memory.gpu()),
                FailsWith(ErrorCode::kIo, "CUDA error 999"));
    const std::string at_return = host.memory.Read();
    Must(cuda::cuCtxSynchronize());
    EXPECT_TRUE(host.memory.Read() == at_return) << function;
    host.memory.Write(std::string(host.memory.size(), '\0'));
  }
  ExpectCopies(host, gpu);
}

TEST(GpuEngine, AsksTheDriverAboutEachAllocationNotEachPiece) {
  const Pages gpu(Memory::kGpu, 4, kMiB, 1024);
  const int before = DoubleCalls("cuPointerGetAttributes");
  EXPECT_EQ(LocateBuffers(gpu.buffers), gpu.memory.gpu());
  EXPECT_LE(DoubleCalls("cuPointerGetAttributes") - before, 3);
}

TEST(TwoGpus, CopyToEachOther) {
  const Pages first(Memory::kGpu, 2, 300'001, 8192);
  const Pages second(Memory::kSecondGpu, 2, 300'001, 100'003, 1);
  // Each is read and written from its own context.
  const auto blocks = Payloads(Chain("b", 2), 300'001);
  second.Fill(blocks);
  EXPECT_EQ(CopyAll(first.buffers, first.memory.gpu(), second.buffers, second.memory.gpu()),
            (std::vector{CrcsOf(blocks[0]), CrcsOf(blocks[1])}));
  UseGpu(0);
  EXPECT_TRUE(first.Hold(blocks));
}

TEST(TwoGpus, MakeOneDeviceThatEitherOfThemAndTheHostCanUse) {
  constexpr size_t kSize = 3 * kMiB;
  const auto device = OpenGpuDevice(4 * kMiB, {.devices = {1, 0}});
  ASSERT_TRUE(device);
  EXPECT_EQ((*device)->Describe(), "memory of GPU 1, 0");
  BufferList inside;
  inside.Add((*device)->memory() + 1001, kSize);
  for (const auto kind : {Memory::kGpu, Memory::kSecondGpu, Memory::kRegion}) {
    const auto blocks = Payloads({std::to_string(kind)}, kSize);
    const std::vector<std::vector<uint64_t>> crcs{CrcsOf(blocks[0])};
    const Pages source(kind, 1, kSize, 8192);
    const Pages target(kind, 1, kSize, 50'000);
    source.Fill(blocks);
    EXPECT_EQ(CopyAll(inside, (*device)->gpu(), source.buffers, source.memory.gpu()), crcs);
    EXPECT_EQ(CopyAll(target.buffers, target.memory.gpu(), inside, (*device)->gpu()), crcs);
    EXPECT_TRUE(target.Hold(blocks));
  }
}

TEST(TwoGpus, MayNotShareABatchOrAStream) {
  const Memory first(Memory::kGpu, 100);
  const Memory second(Memory::kSecondGpu, 100);
  BufferList both(MemoryKind::kGpu);
  both.Add(first.data(), 100);
  both.Add(second.data(), 100);
  EXPECT_THAT(LocateBuffers(both), FailsWith(ErrorCode::kInvalidArgument,
                                             "on GPU 1, while the first buffer is on GPU 0"));
  EXPECT_THAT(StreamFence::Record(*first.gpu(), reinterpret_cast<uintptr_t>(MakeStream())),
              FailsWith(ErrorCode::kInvalidArgument, "not a stream of GPU 0"));
}

}  // namespace
}  // namespace kvtier
