#pragma once

#include <memory>
#include <vector>

#include "cli/bench/driver.h"
#include "cli/bench/workload.h"

namespace kvtier::bench {

struct Sample {
  double seconds = 0;
  std::vector<double> call_seconds;
};

/// One operation on every block of a workload, ready to be run and timed any number of times.
class Pass {
 public:
  Pass(Driver& driver, const Workload& workload, Op op);

  /// Fails on any status but kOk and, for gets, on any wrong byte. The time covers the calls and,
  /// for puts, a flush; it covers none of the checks.
  /// It makes every call `repeats` times, and calls `around` just before and after them.
  Result<Sample> Run(uint32_t repeats = 1, const std::function<Result<>()>& around = {});

  /// Makes each call in turn on this thread, and repeats it until all its keys are kOk.
  Result<> RunUntilOk(double timeout_s);

 private:
  Result<> Check(size_t thread, size_t index);

  Driver& driver_;
  const Workload& workload_;
  const Op op_;
  const Schedule schedule_;
  std::vector<std::vector<std::unique_ptr<Call>>> calls_;  // Parallel to `schedule_`.
};

}  // namespace kvtier::bench
