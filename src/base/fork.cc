#include "base/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <vector>

namespace kvtier {
namespace {

struct ForkState {
  std::mutex mutex;  // Held across fork(), so that the child sees a whole list.
  std::vector<int> descriptors;
  std::atomic<uint64_t> epoch = 0;
  std::atomic<uint64_t> forks = 0;
};

ForkState& State();

void BeforeFork() {
  State().mutex.lock();
  ++State().forks;
}

void InParent() { State().mutex.unlock(); }

void InChild() {
  ForkState& state = State();
  // Closing, unlike unlocking, leaves the parent's directory locks in place.
  for (const int fd : state.descriptors) close(fd);
  state.descriptors.clear();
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

void CloseInForkedChildren(int fd) {
  const std::scoped_lock lock(State().mutex);
  State().descriptors.push_back(fd);
}

void KeepInForkedChildren(int fd) {
  const std::scoped_lock lock(State().mutex);
  std::erase(State().descriptors, fd);
}

}  // namespace kvtier
