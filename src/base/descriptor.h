#pragma once

#include <filesystem>
#include <utility>

#include "kvtier/status.h"

namespace kvtier {

/// Owns a file descriptor. A forked child closes it at once, and must never destroy its owner.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  /// Adds O_CLOEXEC, and creates with mode 0600.
  static Result<Descriptor> Open(const std::filesystem::path& path, int flags);

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace kvtier
