#include "base/mount_patience.h"

#include <future>
#include <map>
#include <mutex>

#include "base/fork.h"
#include "base/thread.h"

namespace kvtier {
namespace {

struct Unanswered {
  std::mutex mutex;
  std::map<std::filesystem::path, std::future<void>> by_mount;
};

}  // namespace

bool RunOnMount(const std::filesystem::path& point, Deadline deadline, std::function<void()> task) {
  auto& unanswered = PerProcess<Unanswered>();
  {
    const std::scoped_lock lock(unanswered.mutex);
    const auto earlier = unanswered.by_mount.find(point);
    if (earlier != unanswered.by_mount.end() &&
        earlier->second.wait_for(Seconds(0)) != std::future_status::ready) {
      return false;
    }
  }
  const auto promise = std::make_shared<std::promise<void>>();
  std::future<void> ended = promise->get_future();
  StartThread("kvtier-mount", [promise, task = std::move(task)] {
    task();
    promise->set_value();
  }).detach();
  if (ended.wait_until(deadline) == std::future_status::ready) return true;
  const std::scoped_lock lock(unanswered.mutex);
  unanswered.by_mount[point] = std::move(ended);
  return false;
}

}  // namespace kvtier
