#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/mapping.h"

namespace kvtier {

/// Bounded memory for objects in transit, which I/O that comes late may still touch. Thread-safe.
class Staging {
 public:
  class Buffer {
   public:
    /// Waits for room. One that is larger than the bound waits until it is alone. It is empty if
    /// the deadline comes first.
    Buffer(Staging& staging, uint64_t size, Deadline deadline);
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer();

    explicit operator bool() const { return memory_.data() != nullptr; }
    [[nodiscard]] std::span<std::byte> bytes() const { return {memory_.data(), size_}; }

   private:
    Staging& staging_;
    const uint64_t size_;
    Mapping memory_;
  };

  /// Frees what it holds, unless it has been used since the last call.
  void Rest();

 private:
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<Mapping> idle_;  // The last is the likeliest to be in the CPU's cache.
  uint64_t idle_bytes_ = 0;
  uint64_t lent_bytes_ = 0;
  bool used_ = false;
};

}  // namespace kvtier
