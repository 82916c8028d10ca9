#include "trace/player.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/error.h"

namespace kvtier::trace {

void Player::Note(const Step& step, size_t index, bool found) {
  if (!step.counted) return;
  const BlockId block = workload_.refs[step.first + index];
  if (step.action == Action::kLookup || step.action == Action::kContains)
    offered_[block] = found && !workload_.ok[step.first + index];
  if (!found) return;
  ++found_;
  score_.hit_bytes += workload_.sizes[block];
}

size_t Player::Play(const Step& step) {
  const Blocks blocks = workload_.BlocksOf(step);
  testbed_->Begin(step);
  found_ = 0;
  switch (step.action) {
    case Action::kRequest:
    case Action::kLookup: {
      const size_t run = step.action == Action::kRequest ? Request(step) : testbed_->Lookup(blocks);
      for (size_t i = 0; i < blocks.size(); ++i) Note(step, i, i < run);
      score_.hit_tokens += workload_.TokensIn(step, run);
      break;
    }
    case Action::kContains: {
      const Statuses statuses = testbed_->Find(blocks, Probe::kPeek);
      for (size_t i = 0; i < blocks.size(); ++i) Note(step, i, statuses[i] == Status::kOk);
      break;
    }
    case Action::kTouch:
      testbed_->Find(blocks, Probe::kUseAll);
      break;
    case Action::kPrefetch:
      testbed_->Prefetch(blocks);
      break;
    case Action::kGet:
    case Action::kGetRanges:
      Get(step);
      break;
    case Action::kPut:
      Put(step);
      break;
    case Action::kRemove:
      testbed_->Remove(blocks);
      break;
    case Action::kClear:
      testbed_->Clear();
      break;
  }
  score_.hits += found_;
  return found_;
}

size_t Player::Request(const Step& step) {
  const Blocks blocks = workload_.BlocksOf(step);
  const Statuses statuses = testbed_->Get(blocks.first(testbed_->Lookup(blocks)));
  const auto failed = [](Status status) { return status != Status::kOk; };
  const size_t run = std::ranges::find_if(statuses, failed) - statuses.begin();
  testbed_->Put(blocks.subspan(run), run > 0 ? blocks[run - 1] : step.parent);
  return run;
}

void Player::Get(const Step& step) {
  const Blocks blocks = workload_.BlocksOf(step);
  const Statuses statuses = testbed_->Get(blocks, step.amount);
  for (size_t i = 0; i < blocks.size(); ++i) Note(step, i, statuses[i] == Status::kOk);
  const auto lacked = [&](size_t i) {
    return statuses[i] != Status::kOk && workload_.ok[step.first + i];
  };
  for (size_t first = 0, end = 1; first < blocks.size(); first = end++) {
    if (!lacked(first)) continue;
    while (end < blocks.size() && lacked(end) && workload_.parents[blocks[end]] == blocks[end - 1])
      ++end;
    testbed_->Put(blocks.subspan(first, end - first), workload_.parents[blocks[first]]);
  }
}

void Player::Put(const Step& step) {
  const Blocks blocks = workload_.BlocksOf(step);
  size_t offered = 0;
  while (offered < blocks.size() && offered_[blocks[offered]]) offered_[blocks[offered++]] = false;
  const Statuses statuses = testbed_->Get(blocks.first(offered));
  size_t read = 0;
  while (read < offered && statuses[read] == Status::kOk) ++read;
  testbed_->Put(blocks.subspan(read), read > 0 ? blocks[read - 1] : step.parent);
}

Result<Score> Player::Finish() {
  score_.stats = testbed_->Finish();
  score_.verified_blocks = testbed_->verified_blocks();
  if (testbed_->wrong_blocks() == 0) return score_;
  return Fail(ErrorCode::kIo, "{} blocks were read with the wrong bytes", testbed_->wrong_blocks());
}

Result<Score> Play(const Workload& workload, const Config& config, const Playback& playback) {
  auto testbed =
      Testbed::Open(workload, config, playback.payloads, /*settles=*/playback.speed == 0);
  KVTIER_TRY(testbed);
  Player player(workload, *std::move(testbed));
  const TimePoint start = Now();
  for (const Step& step : workload.steps) {
    KVTIER_TRY(playback.check());
    if (playback.speed > 0) {
      const TimePoint due =
          start + Seconds(static_cast<double>(step.time_ns) / 1e9 / playback.speed);
      while (Now() < due) {
        std::this_thread::sleep_until(std::min(due, Now() + std::chrono::milliseconds(100)));
        KVTIER_TRY(playback.check());
      }
    }
    player.Play(step);
  }
  Result<Score> score = player.Finish();
  for (size_t i = 0; score && i < config.tiers.size(); ++i) {
    score->stats.tiers[i].type = config.tiers[i].type;
    score->stats.tiers[i].capacity_bytes = config.tiers[i].capacity_bytes.value_or(0);
  }
  return score;
}

}  // namespace kvtier::trace
