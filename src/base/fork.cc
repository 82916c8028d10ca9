#include "base/fork.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace kvtier {
namespace {

struct ForkState {
  std::mutex mutex;  // Held across fork(), so that the child sees a whole list.
  std::vector<int> descriptors;
  std::multimap<std::byte*, size_t> inheritable;
  std::byte* copies = nullptr;  // During a fork, of the inheritable pages, end to end.
  size_t copied_bytes = 0;
  std::atomic<uint64_t> epoch = 0;
  std::atomic<uint64_t> forks = 0;
};

ForkState& State();

/// Calls `visit` with each run of pages that holds inheritable memory.
template <typename Visit>
void ForEachInheritable(Visit visit) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::byte* begin = nullptr;
  std::byte* end = nullptr;
  for (const auto& [data, size] : State().inheritable) {
    const size_t before = reinterpret_cast<uintptr_t>(data) % page;
    if (std::greater()(data - before, end)) {
      if (begin != nullptr) visit(begin, static_cast<size_t>(end - begin));
      begin = data - before;
    }
    end = std::max(data - before + RoundUp(before + size, page), end, std::less());
  }
  if (begin != nullptr) visit(begin, static_cast<size_t>(end - begin));
}

// Inheriting the pool's own pages would share them, and the child would see them reused.
void BeforeFork() {
  ForkState& state = State();
  state.mutex.lock();
  ++state.forks;
  state.copies = nullptr;
  state.copied_bytes = 0;
  ForEachInheritable([&](std::byte*, size_t size) { state.copied_bytes += size; });
  if (state.copied_bytes == 0) return;
  void* copies =
      mmap(nullptr, state.copied_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copies == MAP_FAILED) return;
  std::byte* at = state.copies = static_cast<std::byte*>(copies);
  ForEachInheritable([&](std::byte* data, size_t size) { at = std::copy_n(data, size, at); });
}

void InParent() {
  if (State().copies != nullptr) munmap(State().copies, State().copied_bytes);
  State().mutex.unlock();
}

void InChild() {
  ForkState& state = State();
  // Closing, unlike unlocking, leaves the parent's directory locks in place.
  for (const int fd : state.descriptors) close(fd);
  state.descriptors.clear();
  if (std::byte* at = state.copies; at != nullptr) {
    ForEachInheritable([&](std::byte* data, size_t size) {
      mremap(std::exchange(at, at + size), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, data);
    });
  }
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

int MakeUninherited(const std::function<int()>& make) {
  const std::scoped_lock lock(State().mutex);
  State().descriptors.reserve(State().descriptors.size() + 1);
  const int fd = make();
  if (fd >= 0) State().descriptors.push_back(fd);
  return fd;
}

void KeepInForkedChildren(int fd) {
  const std::scoped_lock lock(State().mutex);
  std::erase(State().descriptors, fd);
}

}  // namespace kvtier
