#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/clock.h"

// Where a batch's time went, as the calling thread saw it.

namespace kvtier {

enum class Stage : uint8_t {
  kIndex,     ///< Hashing keys, finding blocks and making room.
  kDevice,    ///< Waiting for a drive.
  kChecksum,  ///< With the copy, which is the same loop.
  kNetwork,   ///< Waiting for a shared tier or a peer.
  kSocket,    ///< Waiting for the other end of the pool's socket.
  kOther,
};

/// If `wanted`, it logs a line with the stages of what this thread does while it lives.
class BatchTimer {
 public:
  /// `call` is a literal.
  BatchTimer(bool wanted, const char* call, size_t keys) {
    if (wanted && current == nullptr) Begin(call, keys);
  }
  BatchTimer(const BatchTimer&) = delete;
  BatchTimer& operator=(const BatchTimer&) = delete;
  ~BatchTimer() {
    if (call_ != nullptr) End();
  }

 private:
  friend class StageTimer;

  void Begin(const char* call, size_t keys);
  void End() noexcept;
  /// Returns the stage that it leaves.
  Stage Enter(Stage stage);

  static inline thread_local BatchTimer* current = nullptr;

  const char* call_ = nullptr;
  size_t keys_ = 0;
  Stage stage_ = Stage::kOther;
  TimePoint since_;
  std::array<std::chrono::nanoseconds, static_cast<size_t>(Stage::kOther) + 1> spent_{};
};

/// Charges its lifetime, less that of the ones inside it, to a stage of this thread's batch.
class StageTimer {
 public:
  explicit StageTimer(Stage stage) : batch_(BatchTimer::current) {
    if (batch_ != nullptr) outer_ = batch_->Enter(stage);
  }
  StageTimer(const StageTimer&) = delete;
  StageTimer& operator=(const StageTimer&) = delete;
  ~StageTimer() {
    if (batch_ != nullptr) batch_->Enter(outer_);
  }

 private:
  BatchTimer* batch_;
  Stage outer_ = Stage::kOther;
};

}  // namespace kvtier
