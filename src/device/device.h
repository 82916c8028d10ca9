#pragma once

#include <sys/uio.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kvtier/status.h"

struct io_uring_sqe;

namespace kvtier {

class Gpu;

/// A run of a device's addresses.
struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;

  [[nodiscard]] uint64_t end() const { return offset + size; }
  bool operator==(const Extent&) const = default;
};

enum class IoKind : uint8_t { kRead, kWrite };

struct IoRequest {
  IoKind kind = IoKind::kRead;
  /// Use the page cache. Without it, the offset and every vector must be page-aligned.
  bool cached = false;
  uint64_t offset = 0;
  std::span<iovec> vectors;
};

/// A byte-addressed medium. It is either mapped, and reached through memory(), or reached through
/// Transfer(). Thread-safe.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  /// Where offset 0 is mapped, or null.
  [[nodiscard]] virtual std::byte* memory() const { return nullptr; }
  /// Where memory() is, if that is not host memory.
  [[nodiscard]] virtual Gpu* gpu() const { return nullptr; }
  /// Descriptors, which stay the device's, by which another process can reach it. None if it
  /// cannot.
  [[nodiscard]] virtual std::vector<int> Share() const { return {}; }
  /// A descriptor on which io_uring can do what Transfer() does, or -1.
  [[nodiscard]] virtual int descriptor(bool /*cached*/) const { return -1; }
  /// Whether that descriptor takes commands, which need a ring with wide entries, and not reads and
  /// writes.
  [[nodiscard]] virtual bool takes_commands() const { return false; }
  /// Makes `entry` a command for the start of a request, and returns how many bytes it covers. Its
  /// result is 0, a negated errno, or the drive's status.
  virtual uint64_t PrepareCommand(const IoRequest& /*request*/, io_uring_sqe& /*entry*/) const {
    return 0;
  }
  /// Whether uncached transfers really bypass the page cache.
  [[nodiscard]] virtual bool direct() const { return false; }
  /// Returns the bytes moved, which may be too few, or a negated errno.
  virtual int64_t Transfer(const IoRequest& /*request*/) { return -ENOTSUP; }
  virtual Result<> Sync() { return {}; }

  /// The size of a whole drive, in whole pages. 0 for any other medium.
  [[nodiscard]] virtual uint64_t size_bytes() const { return 0; }
  /// Puts storage behind addresses, before their first use.
  virtual Result<> Back(Extent extent) = 0;
  /// Returns the storage behind unused addresses to the system.
  virtual Result<> Unback(Extent /*extent*/) { return {}; }
  /// If not, Unback() frees storage only for an extent that reaches past every backed address.
  [[nodiscard]] virtual bool has_holes() const { return true; }
  /// What Back() could still take from the system.
  [[nodiscard]] virtual uint64_t FreeBytes() const { return UINT64_MAX; }

  /// A few words for an operator on how the medium is reached.
  [[nodiscard]] virtual std::string Describe() const = 0;
};

}  // namespace kvtier
