#include "host/server/allowance.h"

#include <gtest/gtest.h>

#include <future>

#include "support/rig.h"

namespace kvtier {
namespace {

TEST(Allowance, SmallAmountsDoNotOvertakeALargeOneThatWaits) {
  Allowance allowance(10);
  Allowance::Share small = allowance.Take(1);
  auto large =
      std::async(std::launch::async, [&] { return allowance.Await(10, [] { return true; }); });
  EXPECT_TRUE(Eventually([&] { return !allowance.Take(1); }));
  small = {};
  EXPECT_TRUE(large.get());
  EXPECT_TRUE(allowance.Take(1));
}

TEST(Allowance, OneWhoGivesUpLeavesTheLine) {
  Allowance allowance(10);
  const Allowance::Share small = allowance.Take(1);
  EXPECT_FALSE(allowance.Await(10, [] { return false; }));
  EXPECT_TRUE(allowance.Take(9));
}

}  // namespace
}  // namespace kvtier
