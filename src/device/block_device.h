#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "device/device.h"

namespace kvtier {

/// A whole block device, with O_DIRECT.
class BlockDevice : public Device {
 public:
  struct Opened {
    std::filesystem::path path;
    Descriptor file;
    /// Read-only, and with no part in the claim.
    Descriptor reader;
    uint64_t size_bytes = 0;
  };
  /// With O_EXCL in `flags`, it waits a moment for the last holder's transfers to end.
  static Result<Opened> Open(const std::filesystem::path& path, int flags);

  explicit BlockDevice(Opened opened) : opened_(std::move(opened)) {}

  /// As a file's, whose first descriptor would use the page cache.
  [[nodiscard]] std::vector<int> Share() const override {
    return {opened_.reader.get(), opened_.reader.get()};
  }
  [[nodiscard]] int descriptor(bool /*cached*/) const override { return opened_.file.get(); }
  [[nodiscard]] bool direct() const override { return true; }
  [[nodiscard]] uint64_t size_bytes() const override { return opened_.size_bytes; }
  int64_t Transfer(const IoRequest& request) override;
  Result<> Sync() override;
  Result<> Back(Extent /*extent*/) override { return {}; }
  [[nodiscard]] std::string Describe() const override { return "block device"; }

 private:
  const Opened opened_;
};

}  // namespace kvtier
