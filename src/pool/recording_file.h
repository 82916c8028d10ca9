#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/descriptor.h"
#include "kvtier/config.h"

namespace kvtier {

/// A recording that this process alone may append to. Any method may hang with its disk.
class RecordingFile {
 public:
  /// Fails with kUnavailable while another process has it. A file that starts with anything but
  /// `mark` is refused.
  static Result<RecordingFile> Open(const RecordingConfig& config, std::string_view mark);

  /// What `max_bytes` leaves.
  [[nodiscard]] uint64_t room() const { return max_bytes_ - std::min(max_bytes_, size_); }
  Result<> Empty();
  /// Adds all of the bytes or none. It leaves some of the disk free.
  Result<> Append(std::span<const std::byte> bytes);

 private:
  RecordingFile(Descriptor file, const RecordingConfig& config, uint64_t size)
      : file_(std::move(file)), path_(config.path), max_bytes_(config.max_bytes), size_(size) {}

  Descriptor file_;
  std::string path_;
  uint64_t max_bytes_;
  uint64_t size_;
};

}  // namespace kvtier
