#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "base/clock.h"

namespace kvtier {

/// Runs `task`, which must own all that it uses, on a thread that is abandoned at the deadline.
/// While the mount at `point` holds such a thread, later tasks are not even started. Returns
/// whether the task ended.
bool RunOnMount(const std::filesystem::path& point, Deadline deadline, std::function<void()> task);

/// The same for a task with an answer.
template <typename Ask>
auto AskMount(const std::filesystem::path& point, Deadline deadline, Ask ask) {
  using Answer = std::optional<decltype(ask())>;
  const auto answer = std::make_shared<Answer>();
  const auto task = [answer, ask = std::move(ask)] { answer->emplace(ask()); };
  return RunOnMount(point, deadline, task) ? std::move(*answer) : Answer();
}

}  // namespace kvtier
