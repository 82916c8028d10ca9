#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "kvtier/status.h"

struct archive;

namespace kvtier::trace {

/// The bytes of a file, plain or compressed with gzip, xz, zstd or bzip2.
class Input {
 public:
  /// "-" is standard input.
  static Result<Input> Open(const std::string& path);

  /// At least `size` of the next bytes, unless fewer are left. Valid until the next Peek().
  Result<std::string_view> Peek(size_t size);
  void Skip(size_t size) {
    start_ += size;
    position_ += size;
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] uint64_t position() const { return position_; }

 private:
  struct Free {
    void operator()(archive* source) const;
  };

  Input() = default;
  [[nodiscard]] tl::unexpected<Error> Failure() const;

  std::unique_ptr<archive, Free> source_;
  std::string name_;
  std::string buffer_;
  size_t start_ = 0;
  uint64_t position_ = 0;
  bool ended_ = false;
};

}  // namespace kvtier::trace
