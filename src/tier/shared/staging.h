#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/mapping.h"

namespace kvtier {

/// Memory for blocks in transit. It is kept for reuse, since new pages are slow to touch.
/// Thread-safe.
class Staging {
 public:
  class Buffer {
   public:
    /// Waits for room. One that is larger than the bound waits until it is alone. It is empty if
    /// the deadline comes first. With no deadline it neither waits nor fails, and the caller keeps
    /// to a bound of its own.
    Buffer(Staging& staging, uint64_t size, std::optional<Deadline> deadline);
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
