#pragma once

#include <filesystem>
#include <functional>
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
  /// Owns what `make` returns, which must not block, before any fork can inherit it. Empty, with
  /// errno set, if that is negative.
  static Descriptor Make(const std::function<int()>& make);
  /// A path that names the same file. Unlike the original, it is always short.
  [[nodiscard]] std::filesystem::path path() const;
  /// Closes it now, and returns the errno or 0. Some filesystems report a failed write only here.
  int Close();

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace kvtier
