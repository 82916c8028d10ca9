// Every operation at once, on tiers small enough to churn. It earns its keep under TSan.

#include <random>
#include <thread>

#include "support/rig.h"

namespace kvtier {
namespace {

class Stress : public Rig, public testing::WithParamInterface<std::string_view> {
 protected:
  static size_t SizeFor(size_t chain) {
    return chain % 3 == 0 ? 20 * kKiB : 1 + chain * 7919 % 150000;
  }

  void Step(std::mt19937& random) {
    const size_t chain = random() % 30;
    const size_t size = SizeFor(chain);
    const Names keys = Chain("k", 1 + random() % 6, chain * 10);
    const unsigned verb = random() % 100;
    if (verb < 35) {
      EXPECT_THAT(Put(keys, size), AllAre(Status::kOk));
    } else if (verb < 70) {
      const Statuses statuses = Get(keys, size);
      EXPECT_THAT(statuses, testing::Each(testing::AnyOf(Status::kOk, Status::kMiss)));
      hits_ += std::ranges::count(statuses, Status::kOk);
    } else if (verb < 80) {
      const auto loans = session_->Pin(Views({keys[0]}));
      if (!loans[0].hold) return;
      EXPECT_EQ(std::memcmp(loans[0].hold->bytes().data(), Payload(keys[0], size).data(), size), 0);
    } else if (verb < 88) {
      auto loans = session_->Reserve(Views({keys[0]}), std::vector<uint64_t>{size}, {});
      std::memcpy(loans[0].hold->bytes().data(), Payload(keys[0], size).data(), size);
      EXPECT_THAT(session_->Commit({&loans[0].hold, 1}, session_->deadlines().Call()),
                  AllAre(Status::kOk));
    } else if (verb < 94) {
      session_->Warm(Views(keys), false);
      Lookup(keys);
    } else if (verb < 98) {
      EXPECT_THAT(Remove(keys), testing::Each(testing::AnyOf(Status::kOk, Status::kMiss)));
    } else {
      EXPECT_TRUE(random() % 5 == 0 ? Clear() : session_->Flush());
    }
  }

  std::atomic<size_t> hits_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, Stress,
                         testing::Values("memory", "disk", "both", "striped", "strict", "shared",
                                         "moving"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(Stress, GivesOnlyRightBytesAndLeaksNoPin) {
  if (GetParam() != "disk") config_.tiers.push_back(MemoryTier(2 * kMiB));
  if (GetParam() != "memory") config_.tiers.push_back(Disk(5 * kMiB));
  if (GetParam() == "striped") config_.tiers.back().paths.push_back(Drive(1));
  if (GetParam() == "strict") config_.durability = Durability::kStrict;
  if (GetParam() == "shared" || GetParam() == "moving") {
    config_.tiers.push_back(Shared());
    config_.tiers.back().capacity_bytes = 6 * kMiB;
  }
  if (GetParam() == "moving") {
    config_.tiers[0].placement.offload_trigger = OffloadTrigger::kOnEvict;
    config_.tiers[1].placement = {.offload_trigger = OffloadTrigger::kWatermark,
                                  .promote_mode = PromoteMode::kMove};
    config_.tiers[1].high_watermark = 0.3;
    config_.tiers[1].low_watermark = 0.2;
  }
  Open();
  {
    std::vector<std::jthread> threads(4);
    for (size_t seed = 0; seed < threads.size(); ++seed) {
      threads[seed] = std::jthread([this, seed] {
        std::mt19937 random(seed);
        for (int step = 0; step < 600; ++step) Step(random);
      });
    }
  }
  EXPECT_GT(hits_, 200);
  ASSERT_TRUE(session_->Flush());
  EXPECT_EQ(session_->GetStats().write_behind_bytes, 0);
  for (const TierStats& tier : session_->GetStats().tiers) {
    EXPECT_EQ(tier.corrupt + tier.io_errors, 0) << tier.name;
  }
  EXPECT_TRUE(Eventually(
      [&] { return std::ranges::none_of(session_->GetStats().tiers, &TierStats::pinned_bytes); }));
}

}  // namespace
}  // namespace kvtier
