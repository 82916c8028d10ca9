#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/descriptor.h"
#include "base/mapping.h"
#include "device/device.h"

// What `kvtier format` writes on a whole drive. docs/format.md has the layout.

namespace kvtier {

/// Where other software keeps its signatures. Blocks stay out, so that none can be taken for one,
/// and whatever is written there shows that the drive has been put to another use.
class DriveEnds {
 public:
  static constexpr uint64_t kHeadBytes = 8 * kMiB;
  static constexpr uint64_t kTailBytes = 4 * kMiB;
  static constexpr uint64_t kMinDriveBytes = 32 * kMiB;

  static Result<DriveEnds> Read(Device& device, const std::string& name);

  [[nodiscard]] std::span<const std::byte> head() const { return {bytes_.data(), kHeadBytes}; }
  [[nodiscard]] std::span<const std::byte> tail() const {
    return {bytes_.data() + kHeadBytes, kTailBytes};
  }
  /// Whether they are all zeros.
  [[nodiscard]] bool blank() const;
  /// That of the label, if one is there, whatever else is.
  [[nodiscard]] std::optional<uint64_t> label_id() const;

 private:
  Mapping bytes_{kHeadBytes + kTailBytes};
};

/// Keeps other processes of this network namespace from the drive with this label, by whatever
/// driver they reach it. Fails with kUnavailable.
Result<Descriptor> LockLabel(uint64_t id, const std::string& name);

/// The sum of all generations, high half first. Each clear raises it.
using ClearSum = std::pair<uint64_t, uint64_t>;

/// The label of a formatted drive. It also tells the current copy of the files that are kept off
/// the drive from any older one. Thread-safe.
class Label {
 public:
  /// Gives a drive a new label, and so makes it empty.
  static Result<> Write(Device& device, const std::string& name);
  /// Fails unless the ends hold a label of this release for a drive of this size, and nothing else.
  static Result<std::shared_ptr<Label>> From(const DriveEnds& ends, std::shared_ptr<Device> device,
                                             std::string name);

  /// LockLabel(), for this object's lifetime.
  Result<> Lock();

  [[nodiscard]] const std::shared_ptr<Device>& device() const { return device_; }
  /// Where blocks may lie.
  [[nodiscard]] Extent addresses() const;

  /// A number that is drawn anew for each removal. The current manifest and list of removals have
  /// it. 0 is none.
  [[nodiscard]] uint64_t mark();
  [[nodiscard]] ClearSum clears();
  /// Durably replaces those that are given. Fails if anyone else has written to the label.
  Result<> Update(std::optional<uint64_t> mark, std::optional<ClearSum> clears);

 private:
  struct State {
    uint64_t id = 0;
    uint64_t mark = 0;
    uint64_t clears_high = 0;
    uint64_t clears_low = 0;

    bool operator==(const State&) const = default;
  };

  Label(std::shared_ptr<Device> device, std::string name, uint64_t id)
      : device_(std::move(device)), name_(std::move(name)), id_(id) {}
  /// All zeros if it is damaged.
  static State StateIn(std::span<const std::byte> page);

  const std::shared_ptr<Device> device_;
  const std::string name_;
  const uint64_t id_;
  Descriptor lock_;
  std::mutex mutex_;
  State state_;
  State attempted_;  // A write that failed may have landed.
};

}  // namespace kvtier
