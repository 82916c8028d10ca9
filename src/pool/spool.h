#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "base/bytes.h"

namespace kvtier {

/// Where a Spool's records go. Only the spool's thread calls it, so any method may hang.
class SpoolSink {
 public:
  enum class Opening : uint8_t { kOpen, kLater, kNever };

  SpoolSink() = default;
  SpoolSink(const SpoolSink&) = delete;
  SpoolSink& operator=(const SpoolSink&) = delete;
  virtual ~SpoolSink() = default;

  virtual Opening Open() = 0;
  /// `batch` holds `calls` records, and may be changed. `dropped` more found no room in it.
  /// Returns false if it wants no more.
  virtual bool Write(std::vector<std::byte>& batch, uint64_t calls, uint64_t dropped) = 0;
};

/// Takes the records of calls without waiting, and hands them to a sink from a thread of its own,
/// ten times a second. Thread-safe.
class Spool {
 public:
  /// Callers fill one buffer of this size while the other is written.
  static constexpr uint64_t kBufferBytes = 16 * kMiB;

  explicit Spool(std::unique_ptr<SpoolSink> sink);
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  /// Waits a second at most for the sink.
  ~Spool();

  /// Whether the sink takes no more.
  [[nodiscard]] bool ended() const;
  /// Drops the record if the buffer is full.
  void Add(std::span<const std::byte> record);

 private:
  class Shared;

  const std::shared_ptr<Shared> shared_;
  std::jthread writer_;
};

}  // namespace kvtier
