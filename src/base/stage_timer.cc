#include "base/stage_timer.h"

#include <numeric>
#include <string>
#include <utility>

#include "base/log.h"
#include "base/thread.h"

namespace kvtier {

void BatchTimer::Begin(const char* call, size_t keys) {
  call_ = call;
  keys_ = keys;
  since_ = Now();
  current = this;
}

Stage BatchTimer::Enter(Stage stage) {
  const TimePoint now = Now();
  spent_[static_cast<size_t>(stage_)] += now - std::exchange(since_, now);
  return std::exchange(stage_, stage);
}

void BatchTimer::End() noexcept {
  Enter(Stage::kOther);
  current = nullptr;
  Survive("logging a batch's timing", [&] {
    constexpr std::array kNames = {"index", "device", "checksum", "network", "socket", "other"};
    const auto micros = [](std::chrono::duration<double, std::micro> time) { return time.count(); };
    std::string line = fmt::format("timing call={} keys={} total_us={:.1f}", call_, keys_,
                                   micros(std::reduce(spent_.begin(), spent_.end())));
    for (size_t i = 0; i < spent_.size(); ++i)
      line += fmt::format(" {}_us={:.1f}", kNames[i], micros(spent_[i]));
    WriteRequested(line);
  });
}

}  // namespace kvtier
