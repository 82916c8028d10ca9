#include "tier/extent_allocator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace kvtier {
namespace {

using testing::ElementsAre;

std::vector<Extent> Take(ExtentAllocator& allocator, uint64_t size, uint64_t batch, size_t runs) {
  Extents taken;
  if (!allocator.Allocate(size, batch, runs, taken)) return {};
  return {taken.all().begin(), taken.all().end()};
}

TEST(ExtentAllocator, PutsABatchSideBySideInARunThatHoldsAllOfIt) {
  ExtentAllocator allocator;
  for (const Extent run : {Extent{0, 10}, Extent{20, 30}, Extent{100, 900}}) allocator.Free(run);
  EXPECT_THAT(Take(allocator, 10, 30, 1), ElementsAre(Extent{20, 10}));
  EXPECT_THAT(Take(allocator, 10, 20, 1), ElementsAre(Extent{30, 10}));
}

TEST(ExtentAllocator, SplitsOnlyWhenItMustAndOnlyAsFarAsAllowed) {
  ExtentAllocator allocator;
  for (const Extent run : {Extent{0, 4}, Extent{10, 8}, Extent{20, 2}}) allocator.Free(run);
  EXPECT_THAT(Take(allocator, 13, 13, 2), ElementsAre());
  EXPECT_THAT(Take(allocator, 10, 10, 2), ElementsAre(Extent{10, 8}, Extent{20, 2}));
  EXPECT_EQ(allocator.free_bytes(), 4);
}

TEST(ExtentAllocator, NeverHandsOutAByteTwiceAndLosesNone) {
  EXPECT_TRUE(rc::check([](const std::vector<std::array<uint8_t, 3>>& steps) {
    constexpr uint64_t kSize = 400;
    ExtentAllocator allocator;
    allocator.Free({0, kSize});
    std::vector<bool> used(kSize + 300);
    std::vector<Extent> held;
    const auto all_are = [&](Extent run, bool value) {
      return std::cmp_equal(std::count(used.begin() + run.offset, used.begin() + run.end(), value),
                            run.size);
    };
    for (const auto [verb, a, b] : steps) {
      const uint64_t size = 1 + a % 60;
      std::vector<Extent> taken;
      if (verb % 6 < 2 && !held.empty()) {
        const Extent run = held[a % held.size()];
        std::erase(held, run);
        allocator.Free(run);
        std::fill_n(used.begin() + run.offset, run.size, false);
      } else if (verb % 6 == 2) {
        const Extent run{b, size};
        RC_ASSERT(allocator.Claim(run) == all_are(run, false));
        if (all_are(run, false)) taken = {run};
      } else if (verb % 6 == 3) {
        taken = b % 2 == 0 ? allocator.TakeLowest(size) : allocator.TakeHighest(size);
      } else {
        const bool enough = allocator.free_bytes() >= size;
        taken = Take(allocator, size, b, kSize);
        RC_ASSERT(taken.empty() != enough);
      }
      for (const Extent& run : taken) {
        RC_ASSERT(run.end() <= kSize && all_are(run, false));
        std::fill_n(used.begin() + run.offset, run.size, true);
        held.push_back(run);
      }
      RC_ASSERT(allocator.free_bytes() + std::ranges::count(used, true) == kSize);
    }
    for (const Extent& run : held) allocator.Free(run);
    RC_ASSERT(allocator.Runs() == (std::vector{Extent{0, kSize}}));
  }));
}

}  // namespace
}  // namespace kvtier
