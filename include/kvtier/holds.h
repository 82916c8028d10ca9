#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "kvtier/export.h"
#include "kvtier/status.h"

// Memory that the store lends to its caller. It is always one contiguous run: the memory tier's
// own bytes where they are contiguous, and otherwise a private buffer. It stays valid until its
// holder is destroyed or assigned to, even after Store::Close(). In a forked child the
// holder is empty, and memory that it had lent is a private copy.
// One holder is not thread-safe.

namespace kvtier {

class Hold;

/// A verified block, pinned so that neither eviction nor Remove() reuses its memory.
class KVTIER_API View {
 public:
  View();
  View(View&&) noexcept;
  View& operator=(View&&) noexcept;
  ~View();

  [[nodiscard]] Status status() const { return status_; }
  /// Empty unless the status is kOk.
  [[nodiscard]] std::span<const std::byte> bytes() const;
  /// Whether bytes() is the memory tier's own copy.
  [[nodiscard]] bool zero_copy() const;

 private:
  friend class Store;
  Status status_ = Status::kMiss;
  std::unique_ptr<Hold> hold_;
};

/// Room for one block, to fill in place and pass to Store::Commit(). Destroying it uncommitted
/// gives the room back. It does not keep other writers from the key.
class KVTIER_API Reservation {
 public:
  Reservation();
  Reservation(Reservation&&) noexcept;
  Reservation& operator=(Reservation&&) noexcept;
  ~Reservation();

  /// kOk or kRejected.
  [[nodiscard]] Status status() const { return status_; }
  /// Empty unless the status is kOk, and after Commit(). It starts as zeros.
  [[nodiscard]] std::span<std::byte> bytes() const;
  /// Whether bytes() is where the block will stay.
  [[nodiscard]] bool zero_copy() const;

 private:
  friend class Store;
  Status status_ = Status::kRejected;
  std::unique_ptr<Hold> hold_;
};

}  // namespace kvtier
