#include <thread>

#include "gpu/gpu_rig.h"

namespace kvtier {
namespace {

struct Direction {
  const char* name;
  Memory::Kind to;
  Memory::Kind from;
};

void PrintTo(const Direction& direction, std::ostream* out) { *out << direction.name; }

class GpuCopyTest : public testing::TestWithParam<Direction> {
 protected:
  const Memory::Kind to_ = GetParam().to;
  const Memory::Kind from_ = GetParam().from;
};

INSTANTIATE_TEST_SUITE_P(, GpuCopyTest,
                         testing::Values(Direction{"FromRegion", Memory::kGpu, Memory::kRegion},
                                         Direction{"ToRegion", Memory::kRegion, Memory::kGpu},
                                         Direction{"FromPageable", Memory::kGpu, Memory::kPageable},
                                         Direction{"ToPageable", Memory::kPageable, Memory::kGpu},
                                         Direction{"WithinGpu", Memory::kGpu, Memory::kGpu}),
                         testing::PrintToStringParamName());

TEST_P(GpuCopyTest, MovesMoreThanItsBuffersHoldBetweenPagesAndLongRuns) {
  constexpr size_t kBlock = 3 * kMiB + 4096;
  const bool inbound = to_ == Memory::kGpu;
  ExpectCopies(Pages(to_, 7, kBlock, inbound ? 8192 : kBlock),
               Pages(from_, 7, kBlock, inbound ? kBlock : 8192));
}

TEST_P(GpuCopyTest, TakesPiecesOfAnySizeOnBothSides) {
  ExpectCopies(Pages(to_, 2, 1'300'001, 700'001, 3), Pages(from_, 2, 1'300'001, 650'003, 9));
  ExpectCopies(Pages(to_, 3, 200'003, 1021, 5), Pages(from_, 3, 200'003, 70'001, 2));
  ExpectCopies(Pages(to_, 2, 5000, 1, 1), Pages(from_, 2, 5000, 37));
}

TEST_P(GpuCopyTest, TakesEveryAlignmentAndTouchesNothingElse) {
  constexpr size_t kSlot = 640;
  const std::vector<size_t> sizes{1, 15, 16, 17, 31, 32, 33, 46, 47, 48, 63, 512, 561};
  const size_t count = sizes.size() * 16 * 16;
  const Memory to(to_, count * kSlot);
  const Memory from(from_, count * kSlot);
  const std::string source = Payload("a", from.size());
  from.Write(source);
  std::string expected(to.size(), '\0');
  std::vector<std::vector<uint64_t>> expected_crcs;
  BufferList targets;
  BufferList sources;
  for (size_t i = 0; i < count; ++i) {
    const size_t size = sizes[i / 256];
    const size_t to_at = i * kSlot + i % 16;
    const size_t from_at = i * kSlot + i / 16 % 16;
    targets.Add(to.data() + to_at, size);
    sources.Add(from.data() + from_at, size);
    source.copy(&expected[to_at], size, from_at);
    expected_crcs.push_back(CrcsOf(source.substr(from_at, size)));
  }
  EXPECT_TRUE(CopyAll(targets, to.gpu(), sources, from.gpu()) == expected_crcs);
  EXPECT_TRUE(to.Read() == expected);
}

TEST_P(GpuCopyTest, ChecksumsTheWholeOfEachChunkThatARangeTouches) {
  const std::string block = Payload("a", 4 * kChunkBytes + 77);
  const Pages from(from_, 1, block.size(), 50'001);
  from.Fill({block});
  const Memory to(to_, 1100);
  const std::vector<Piece> ranges{{to.data(), 1000, 2 * kChunkBytes - 333},
                                  {to.data() + 1000, 50, 4 * kChunkBytes + 20}};
  std::vector<uint64_t> crcs(5);
  GpuCopy copy{ranges, from.buffers[0], crcs, true};
  ASSERT_TRUE(CopyWithGpu({&copy, 1}, to.gpu(), from.memory.gpu()));
  const std::vector<uint64_t> all = CrcsOf(block);
  EXPECT_THAT(crcs, testing::ElementsAre(0, all[1], all[2], 0, all[4]));
  EXPECT_EQ(to.Read(), block.substr(ranges[0].offset, 1000) + block.substr(ranges[1].offset, 50) +
                           std::string(50, '\0'));

  copy.ranged = false;
  ASSERT_TRUE(CopyWithGpu({&copy, 1}, to.gpu(), from.memory.gpu()));
  EXPECT_EQ(crcs, all);
}

TEST(GpuCopy, KeepsToTheChunksThatItIsGiven) {
  const std::string block = Payload("a", 3 * kChunkBytes);
  const Pages from(Memory::kPageable, 1, block.size(), block.size());
  const Pages to(Memory::kGpu, 1, block.size(), 10'000);
  from.Fill({block});
  uint64_t crc = 0;
  const GpuCopy copy{to.buffers[0], from.buffers[0], {&crc, 1}, false, ChunkRange(1, block.size())};
  ASSERT_TRUE(CopyWithGpu({&copy, 1}, to.memory.gpu(), nullptr));
  const std::string zeros(kChunkBytes, '\0');
  EXPECT_TRUE(to.Hold({zeros + block.substr(kChunkBytes, kChunkBytes) + zeros}));
  EXPECT_EQ(crc, CrcsOf(block)[1]);
}

TEST(GpuCopy, ServesMoreCallersAtOnceThanItHasLanes) {
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (size_t i = 0; i < 8; ++i) {
    callers.emplace_back([size = 600'000 + i] {
      const Pages gpu(Memory::kGpu, 2, size, 8192);
      const Pages host(Memory::kRegion, 2, size, size);
      for (int round = 0; round < 2; ++round) ExpectCopies(gpu, host);
    });
  }
}

TEST(GpuCopy, LeavesTheThreadWithoutAContextIfItHadNone) {
  const Pages gpu(Memory::kGpu, 1, 100, 100);
  const Pages host(Memory::kPageable, 1, 100, 100);
  std::jthread([&] {
    EXPECT_EQ(LocateBuffers(gpu.buffers), gpu.memory.gpu());
    EXPECT_TRUE(CopyAll(gpu.buffers, gpu.memory.gpu(), host.buffers, nullptr));
    void* context = gpu.memory.data();
    Must(cuda::cuCtxGetCurrent(&context));
    EXPECT_EQ(context, nullptr);
  });
}

TEST(GpuCopy, DoesNotSpoilAGraphThatAnotherThreadIsCapturing) {
  const Pages gpu(Memory::kGpu, 1, kMiB, 8192);
  const Pages host(Memory::kPageable, 1, kMiB, kMiB);
  void* const captured = MakeStream();
  void* const other = MakeStream();
  Must(cuda::cuStreamBeginCapture_v2(captured, 0));
  std::jthread([&] {
    const HostRegion region({host.memory.data(), kMiB}, [] { return kMiB; });
    EXPECT_TRUE(Eventually([&] { return region.registered_bytes() == kMiB; }));
    const auto fence = StreamFence::Record(*gpu.memory.gpu(), reinterpret_cast<uintptr_t>(other));
    ASSERT_TRUE(fence);
    EXPECT_EQ((*fence)->Await(Deadline::max()), Status::kOk);
    EXPECT_TRUE(CopyAll(gpu.buffers, gpu.memory.gpu(), host.buffers, nullptr));
  }).join();
  EXPECT_THAT(StreamFence::Record(*gpu.memory.gpu(), reinterpret_cast<uintptr_t>(captured)),
              FailsWith(ErrorCode::kInvalidArgument, "graph capture"));
  void* graph = nullptr;
  EXPECT_EQ(cuda::cuStreamEndCapture(captured, &graph), cuda::kSuccess);
}

TEST(HostRegion, IsRegisteredAsItsPagesBecomeReady) {
  constexpr uint64_t kStep = HostRegion::kStepBytes;
  const Pages gpu(Memory::kGpu, 1, kStep + kMiB, 65536);
  const Pages host(Memory::kPageable, 1, kStep + kMiB, kStep + kMiB);
  std::atomic<uint64_t> ready = kStep + 4096;
  std::atomic<int> asked = 0;
  const HostRegion region({host.memory.data(), host.memory.size()}, [&] {
    ++asked;
    return ready.load();
  });
  ASSERT_TRUE(Eventually([&] { return asked > 2; }));
  EXPECT_EQ(region.registered_bytes(), kStep);
  ExpectCopies(gpu, host);
  ready = host.memory.size();
  EXPECT_TRUE(Eventually([&] { return region.registered_bytes() == host.memory.size(); }));
}

TEST(HostRegion, GivesItsMemoryBackUnregistered) {
  const Memory gpu(Memory::kGpu, 1);
  const Memory host(Memory::kPageable, kMiB);
  {
    const HostRegion region({host.data(), kMiB}, [] { return kMiB; });
    ASSERT_TRUE(Eventually([&] { return region.registered_bytes() == kMiB; }));
  }
  EXPECT_EQ(cuda::cuMemHostRegister_v2(host.data(), kMiB, 0), cuda::kSuccess);
  Must(cuda::cuMemHostUnregister(host.data()));
}

}  // namespace
}  // namespace kvtier
