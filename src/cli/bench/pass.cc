#include "cli/bench/pass.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "cli/bench/interrupt.h"
#include "cli/bench/timing.h"

namespace kvtier::bench {
namespace {

// Spinning would take a core from the recovery that is being waited for.
constexpr std::chrono::microseconds kRetryPause{200};

}  // namespace

Pass::Pass(Driver& driver, const Workload& workload, Op op)
    : driver_(driver), workload_(workload), op_(op), schedule_(workload.MakeSchedule(op)) {
  for (const auto& batches : schedule_) {
    auto& calls = calls_.emplace_back();
    for (const Batch& batch : batches) calls.push_back(driver.Prepare(op, batch));
  }
}

Result<> Pass::Check(size_t thread, size_t index) {
  const Keys keys = schedule_[thread][index].keys;
  const Result<Statuses> statuses = calls_[thread][index]->Outcome();
  KVTIER_TRY(statuses);
  if (statuses->size() != keys.size()) {
    return Fail(ErrorCode::kIo, "{} keys gave {} statuses", keys.size(), statuses->size());
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    if ((*statuses)[i] == Status::kOk) continue;
    return Fail(ErrorCode::kIo, "{} of block {} gave {}", OpName(op_), keys[i],
                StatusName((*statuses)[i]));
  }
  return {};
}

Result<Sample> Pass::Run(uint32_t repeats, const std::function<Result<>()>& around) {
  if (op_ == Op::kGet) KVTIER_TRY(workload_.Poison());
  std::vector<std::vector<double>> call_seconds;
  call_seconds.reserve(calls_.size());
  for (const auto& calls : calls_) call_seconds.emplace_back(calls.size() * repeats);
  if (around) KVTIER_TRY(around());

  const Result<double> seconds = TimeThreads(calls_.size(), [&](uint32_t thread) {
    driver_.AsCaller([&] {
      for (size_t i = 0; i < call_seconds[thread].size() && CaughtSignal() == 0; ++i) {
        const auto start = Clock::now();
        calls_[thread][i % calls_[thread].size()]->Run();
        call_seconds[thread][i] = SecondsSince(start);
      }
    });
    return CheckInterrupt();
  });
  KVTIER_TRY(seconds);
  if (around) KVTIER_TRY(around());
  Sample sample{.seconds = *seconds};
  if (op_ == Op::kPut) {
    const auto start = Clock::now();
    KVTIER_TRY(driver_.Flush());
    sample.seconds += SecondsSince(start);
  }

  for (size_t thread = 0; thread < calls_.size(); ++thread) {
    for (size_t i = 0; i < calls_[thread].size(); ++i) KVTIER_TRY(Check(thread, i));
    std::ranges::copy(call_seconds[thread], std::back_inserter(sample.call_seconds));
  }
  if (op_ == Op::kGet) KVTIER_TRY(workload_.Verify());
  return sample;
}

Result<> Pass::RunUntilOk(double timeout_s) {
  const auto start = Clock::now();
  for (size_t thread = 0; thread < calls_.size(); ++thread) {
    for (size_t i = 0; i < calls_[thread].size();) {
      KVTIER_TRY(CheckInterrupt());
      driver_.AsCaller([&] { calls_[thread][i]->Run(); });
      const Result<> checked = Check(thread, i);
      if (checked) {
        ++i;
      } else if (SecondsSince(start) > timeout_s) {
        return Fail(ErrorCode::kTimeout, "after {} s, {}", timeout_s, checked.error().message);
      } else {
        std::this_thread::sleep_for(kRetryPause);
      }
    }
  }
  return {};
}

}  // namespace kvtier::bench
