#include <sys/resource.h>

#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>

#include "base/log.h"
#include "base/thread.h"
#include "gpu/copy_engine.h"
#include "gpu/gpu.h"

namespace kvtier {
namespace {

using driver::AddressOf;

constexpr uint64_t kStepBytes = HostRegion::kStepBytes;
/// How often a region that waits for its pages is asked again.
constexpr auto kPoll = std::chrono::milliseconds(50);

void WarnOfRefusal(const Error& error, uint64_t pinned_bytes, uint64_t size_bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  Warn(
      "{}, after {} of {} MiB, so GPU copies of the rest will be slower; the limit on locked "
      "memory "
      "(ulimit -l) is {}, and a container's memory limit also applies",
      error.message, pinned_bytes / kMiB, size_bytes / kMiB,
      limit.rlim_cur == RLIM_INFINITY ? "unlimited" : fmt::format("{} KiB", limit.rlim_cur / kKiB));
}

/// The process's HostRegions, and the thread that registers them.
class Pinner {
 public:
  void Start(driver::Context context) {
    const std::scoped_lock lock(mutex_);
    if (thread_.joinable()) return;
    thread_ = StartThread("kvtier-pin", [this, context] { Work(context); });
    // This runs before the driver's own exit handlers, which were registered earlier.
    (void)std::atexit([] { PerProcess<Pinner>().Stop(); });
  }

  void Add(std::span<std::byte> memory, std::function<uint64_t()> ready_bytes) {
    const std::scoped_lock lock(mutex_);
    regions_.emplace(AddressOf(memory.data()), Region{memory, std::move(ready_bytes)});
    changed_.notify_all();
  }

  void Remove(const std::byte* data) {
    std::unique_lock lock(mutex_);
    Region& region = regions_.at(AddressOf(data));
    region.given_up = true;
    changed_.wait(lock, [&] { return busy_ != &region; });
    const auto removed = regions_.extract(AddressOf(data));
    lock.unlock();  // Unregistering is slow.
  }

  uint64_t PinnedBytes(const std::byte* data) {
    const std::scoped_lock lock(mutex_);
    return regions_.at(AddressOf(data)).pinned_bytes();
  }

  Place Find(uint64_t address) {
    const std::scoped_lock lock(mutex_);
    const auto next = regions_.upper_bound(address);
    Place place{0, next == regions_.end() ? UINT64_MAX : next->first};
    if (next == regions_.begin()) return place;
    const auto& [start, region] = *std::prev(next);
    place.begin = start + region.pinned_bytes();
    if (place.Holds(address)) return place;
    const uint64_t step = start + RoundDown(address - start, kStepBytes);
    return {.begin = step, .end = std::min(step + kStepBytes, place.begin), .pinned = true};
  }

 private:
  struct Region {
    std::span<std::byte> memory;
    std::function<uint64_t()> ready_bytes;
    std::vector<driver::Resource> steps;
    bool given_up = false;

    [[nodiscard]] uint64_t pinned_bytes() const {
      return std::min<uint64_t>(steps.size() * kStepBytes, memory.size());
    }
    [[nodiscard]] bool done() const { return given_up || pinned_bytes() == memory.size(); }
  };

  void Stop() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
    lock.unlock();
    if (thread_.joinable()) thread_.join();
  }

  /// Regions take turns, so that a small one does not wait for a large one.
  void Work(driver::Context context) {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      bool waiting = false;
      std::chrono::nanoseconds spent{0};
      for (auto& [start, region] : regions_) {
        if (region.done() || stopping_) continue;
        waiting = true;
        spent += Step(context, region, lock);
      }
      if (stopping_) break;
      if (!waiting) {
        changed_.wait(lock);
      } else {
        // The engine's own calls wait for the driver's lock during a step, so they get equal time.
        changed_.wait_for(lock, spent.count() > 0 ? spent : kPoll);
      }
    }
  }

  /// Returns how long the driver took.
  std::chrono::nanoseconds Step(driver::Context context, Region& region,
                                std::unique_lock<std::mutex>& lock) {
    const uint64_t begin = region.pinned_bytes();
    const uint64_t end = std::min<uint64_t>(begin + kStepBytes, region.memory.size());
    busy_ = &region;
    lock.unlock();
    const TimePoint started = Now();
    std::optional<Result<driver::Resource>> step;
    const bool survived = Survive("pinning memory", [&] {
      if (region.ready_bytes() < end) return;
      const driver::Scope scope(context);
      step = driver::Pin(context, region.memory.subspan(begin, end - begin));
      if (*step) return;
      if (!std::exchange(warned_, true)) WarnOfRefusal(step->error(), begin, region.memory.size());
    });
    lock.lock();
    busy_ = nullptr;
    if (region.given_up) changed_.notify_all();
    if (!survived || (step && !*step)) region.given_up = true;
    if (!step || !*step) return {};
    region.steps.push_back(std::move(**step));
    return Now() - started;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, Region> regions_;
  const Region* busy_ = nullptr;  // The thread is using it without the lock.
  bool stopping_ = false;
  bool warned_ = false;  // The thread's own.
  std::jthread thread_;
};

}  // namespace

void StartPinning(const CopyEngine& engine) { PerProcess<Pinner>().Start(engine.context()); }

Place FindHostPlace(uint64_t address) { return PerProcess<Pinner>().Find(address); }

HostRegion::HostRegion(std::span<std::byte> memory, std::function<uint64_t()> ready_bytes)
    : memory_(memory) {
  if (!memory.empty()) PerProcess<Pinner>().Add(memory, std::move(ready_bytes));
}

HostRegion::~HostRegion() {
  if (!memory_.empty() && epoch_ == ForkEpoch()) PerProcess<Pinner>().Remove(memory_.data());
}

uint64_t HostRegion::registered_bytes() const {
  return memory_.empty() ? 0 : PerProcess<Pinner>().PinnedBytes(memory_.data());
}

}  // namespace kvtier
