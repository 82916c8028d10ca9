#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>

// A forked child has copies of every object but none of their threads, and their mutexes may be
// locked for ever. So it closes the library's descriptors and abandons everything else.

namespace kvtier {

/// Differs between a process and its forked child. An object made in another epoch is dead.
uint64_t ForkEpoch();

/// How often this process has forked.
uint64_t ForksMade();

void CloseInForkedChildren(int fd);
/// The same for what `make` returns, with no fork in between. It must not block.
int MakeUninherited(const std::function<int()>& make);
void KeepInForkedChildren(int fd);

/// Gives forked children a private copy of part of a Mapping while this lives, since the host
/// program may have arrays there.
class Inheritable {
 public:
  explicit Inheritable(std::span<std::byte> memory);
  Inheritable(const Inheritable&) = delete;
  Inheritable& operator=(const Inheritable&) = delete;
  ~Inheritable();

 private:
  const uint64_t epoch_ = ForkEpoch();
  std::multimap<std::byte*, size_t>::iterator listing_;
};

/// Gives up an object without running its destructor.
template <typename T>
void Abandon(T object) {
  // The list keeps it reachable, so that leak checkers stay quiet.
  struct Node {
    T kept;
    Node* next;
  };
  static std::atomic<Node*> head = nullptr;
  auto* node = new Node{std::move(object), nullptr};
  node->next = head.exchange(node);
}

/// The one T of this process. It is never destroyed, and a forked child gets a new one.
template <typename T>
T& PerProcess() {
  struct Instance {
    uint64_t epoch;
    Instance* inherited;
    T value{};
  };
  static std::atomic<Instance*> current = nullptr;
  Instance* seen = current.load();
  if (seen != nullptr && seen->epoch == ForkEpoch()) return seen->value;
  std::unique_ptr<Instance> fresh(new Instance{ForkEpoch(), seen});
  return current.compare_exchange_strong(seen, fresh.get()) ? fresh.release()->value : seen->value;
}

}  // namespace kvtier
