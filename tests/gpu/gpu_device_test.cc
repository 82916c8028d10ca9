#include "device/gpu_device.h"

#include <unistd.h>

#include <future>

#include "gpu/gpu_rig.h"

namespace kvtier {
namespace {

TierConfig On(std::vector<int> devices) {
  return {.type = TierType::kHbm, .devices = std::move(devices)};
}

TEST(GpuDevice, SharesItsBytesWithWhoeverAttachesEvenAfterItCloses) {
  // Two parts on one GPU stand for two GPUs.
  constexpr size_t kSize = 3 * kMiB + 5;
  auto owner = OpenGpuDevice(kSize, On({0, 0}));
  ASSERT_TRUE(owner) << owner.error().message;
  std::vector<Descriptor> descriptors;
  for (const int fd : (*owner)->Share()) descriptors.emplace_back(dup(fd));
  // A thread of the library's own has no context.
  const auto attached =
      std::async(std::launch::async, AttachGpuDevice, kSize, std::move(descriptors)).get();
  ASSERT_TRUE(attached) << attached.error().message;

  const auto blocks = Payloads({"a"}, kSize - 9);
  const Pages source(Memory::kPageable, 1, kSize - 9, 100'000);
  source.Fill(blocks);
  BufferList in_owner;
  in_owner.Add((*owner)->memory() + 9, kSize - 9);
  const std::vector<std::vector<uint64_t>> crcs{CrcsOf(blocks[0])};
  EXPECT_EQ(CopyAll(in_owner, (*owner)->gpu(), source.buffers, nullptr), crcs);
  owner->reset();

  const Pages target(Memory::kGpu, 1, kSize - 9, 8192);
  BufferList in_attached;
  in_attached.Add((*attached)->memory() + 9, kSize - 9);
  EXPECT_EQ(CopyAll(target.buffers, target.memory.gpu(), in_attached, (*attached)->gpu()), crcs);
  EXPECT_TRUE(target.Hold(blocks));
}

TEST(GpuDevice, GivesItsMemoryBack) {
  UseGpu();
  size_t free = 0;
  size_t total = 0;
  Must(cuda::cuMemGetInfo_v2(&free, &total));
  std::jthread([&] {
    for (int round = 0; round < 3; ++round) EXPECT_TRUE(OpenGpuDevice(free / 5 * 2, On({0})));
  });
}

TEST(GpuDevice, SaysWhyItCannotOpenAndLeavesTheGpuUsable) {
  EXPECT_THAT(OpenGpuDevice(kMiB, On({0, 99})), FailsWith(ErrorCode::kConfig, "no GPU 99"));
  EXPECT_THAT(OpenGpuDevice(2048 * kGiB, On({0})),
              FailsWith(ErrorCode::kUnavailable, "capacity_gb"));
  std::vector<Descriptor> wrong;
  wrong.push_back(Descriptor::Open("/dev/null", 0).value());
  EXPECT_THAT(AttachGpuDevice(kMiB, std::move(wrong)),
              FailsWith(ErrorCode::kIo, "shared GPU memory"));
  ExpectCopies(Pages(Memory::kGpu, 1, 1000, 100), Pages(Memory::kPageable, 1, 1000, 1000));
}

}  // namespace
}  // namespace kvtier
