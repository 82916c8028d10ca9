#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "base/bytes.h"
#include "device/device.h"

// What every device of a disk tier must do. Each test program lists the kinds that it can make.

namespace kvtier {

/// The least that a device under test holds.
inline constexpr uint64_t kTestDeviceBytes = 48 * kMiB;

struct DeviceKind {
  std::string name;
  /// Gives a way to open one medium, which lasts as long as that does.
  std::function<std::function<Result<std::unique_ptr<Device>>()>()> make;
  bool has_io_uring = true;

  friend void PrintTo(const DeviceKind& kind, std::ostream* out) { *out << kind.name; }
};

class AnyDevice : public testing::TestWithParam<DeviceKind> {
 protected:
  void SetUp() override { Reopen(); }
  void Reopen();

  std::function<Result<std::unique_ptr<Device>>()> open_ = GetParam().make();
  std::shared_ptr<Device> device_;
};

}  // namespace kvtier
