#include "api/requests.h"

#include "support/rig.h"

namespace kvtier {
namespace {

TEST(Requests, EndAtTheirDeadlineWhileEveryThreadIsHeldAndLaterOnesGetANewThread) {
  Gate drive;
  drive.Close();
  Requests requests;
  const Deadline far = Now() + std::chrono::hours(1);
  std::atomic<int> held = 0;
  for (int i = 0; i < 8; ++i) {
    ASSERT_TRUE(requests.Submit(0, 0, far, [&](Completion&) {
      ++held;
      drive.Pass();
    }));
  }
  EXPECT_TRUE(Eventually([&] { return held == 8; }));
  for (const Deadline deadline : {Now(), far}) {
    const auto ticket = requests.Submit(1, 0, deadline, [&](Completion& done) {
      done.statuses = {Now() < deadline ? Status::kOk : Status::kTimeout};
    });
    EXPECT_THAT(requests.Wait(*ticket)->statuses,
                AllAre(deadline == far ? Status::kOk : Status::kTimeout));
  }
  drive.Open();
}

}  // namespace
}  // namespace kvtier
