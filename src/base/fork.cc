#include "base/fork.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "base/mapping.h"

namespace kvtier {
namespace {

struct ForkState {
  std::mutex mutex;  // Held across fork(), so that the child sees a whole list.
  std::vector<int> descriptors;
  std::multimap<std::byte*, size_t> inheritable;
  std::atomic<uint64_t> epoch = 0;
  std::atomic<uint64_t> forks = 0;
};

ForkState& State();

void AdviseInheritable(int advice) {
  std::byte* done = nullptr;
  for (const auto& [data, size] : State().inheritable) {
    const size_t before = reinterpret_cast<uintptr_t>(data) % kHugePageBytes;
    std::byte* const begin = std::max(data - before, done, std::less());
    done = std::max(data - before + RoundUp(before + size, kHugePageBytes), done, std::less());
    if (begin < done) madvise(begin, static_cast<size_t>(done - begin), advice);
  }
}

void BeforeFork() {
  State().mutex.lock();
  ++State().forks;
  AdviseInheritable(MADV_DOFORK);
}

void InParent() {
  AdviseInheritable(MADV_DONTFORK);
  State().mutex.unlock();
}

void InChild() {
  ForkState& state = State();
  // Closing, unlike unlocking, leaves the parent's directory locks in place.
  for (const int fd : state.descriptors) close(fd);
  state.descriptors.clear();
  state.inheritable.clear();
  ++state.epoch;
  state.mutex.unlock();
}

ForkState& State() {
  static ForkState* const kState = [] {
    auto* state = new ForkState;
    pthread_atfork(BeforeFork, InParent, InChild);
    return state;
  }();
  return *kState;
}

}  // namespace

uint64_t ForkEpoch() { return State().epoch.load(std::memory_order_relaxed); }

uint64_t ForksMade() { return State().forks; }

Inheritable::Inheritable(std::span<std::byte> memory) {
  const std::scoped_lock lock(State().mutex);
  listing_ = State().inheritable.emplace(memory.data(), memory.size());
}

Inheritable::~Inheritable() {
  if (epoch_ != ForkEpoch()) return;
  const std::scoped_lock lock(State().mutex);
  State().inheritable.erase(listing_);
}

void CloseInForkedChildren(int fd) {
  const std::scoped_lock lock(State().mutex);
  State().descriptors.push_back(fd);
}

void KeepInForkedChildren(int fd) {
  const std::scoped_lock lock(State().mutex);
  std::erase(State().descriptors, fd);
}

}  // namespace kvtier
