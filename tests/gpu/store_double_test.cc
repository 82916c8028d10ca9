#include "gpu/store_rig.h"

namespace kvtier {
namespace {

/// Makes every launch fail while it lives.
struct BrokenKernel {
  BrokenKernel() { cuda::DoubleFail("cuLaunchKernel", 999, 0, INT32_MAX); }
  BrokenKernel(const BrokenKernel&) = delete;
  BrokenKernel& operator=(const BrokenKernel&) = delete;
  ~BrokenKernel() { cuda::DoubleFail("cuLaunchKernel", 0, 0, 0); }
};

class FailingGpuTest : public GpuStoreRig, public testing::WithParamInterface<const char*> {};

INSTANTIATE_TEST_SUITE_P(, FailingGpuTest, testing::Values("m", "g", "d", "md"),
                         [](const auto& each) { return std::string(each.param); });

TEST_P(FailingGpuTest, StoresNothing) {
  OpenStore(GetParam());
  const Pages pages = PagesIn(Memory::kGpu);
  {
    const BrokenKernel broken;
    EXPECT_THAT(store_->Put(Views(keys_), pages.buffers).value(),
                testing::Each(testing::Ne(Status::kOk)));
  }
  EXPECT_THAT(store_->Contains(Views(keys_)).value(), testing::Each(false));
  Save(pages);
  ExpectLoads(PagesIn(Memory::kGpu));
}

TEST_P(FailingGpuTest, CostsNoStoredBlock) {
  OpenStore(GetParam());
  Save(PagesIn(Memory::kGpu));
  if (IsDisk(config_.tiers.back().type)) OpenStore(GetParam());
  const Pages pages = PagesIn(Memory::kGpu);
  {
    const BrokenKernel broken;
    EXPECT_THAT(store_->Get(Views(keys_), pages.buffers).value(), AllAre(Status::kRejected));
  }
  ExpectLoads(pages);
}

using TwoGpuStore = GpuStoreRig;

TEST_F(TwoGpuStore, ServesAGpuThatDoesNotHoldTheTier) {
  OpenStore("g");
  Save(PagesIn(Memory::kSecondGpu));
  ExpectLoads(PagesIn(Memory::kSecondGpu, 5000));
  ExpectLoads(PagesIn(Memory::kGpu));
}

}  // namespace
}  // namespace kvtier
