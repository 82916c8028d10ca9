#include "device/gpu_device.h"

#include <fmt/format.h>

#include "base/error.h"
#include "gpu/copy_engine.h"

namespace kvtier {
namespace {

uint64_t PartBytes(uint64_t size_bytes, size_t parts) {
  return RoundUp(CeilDiv(size_bytes, parts), driver::kGranuleBytes);
}

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(std::vector<Descriptor> parts) : parts_(std::move(parts)) {}

  Result<> Map(uint64_t part_bytes) {
    auto addresses = driver::ReserveAddresses(part_bytes * parts_.size());
    KVTIER_TRY(addresses);
    addresses_ = std::move(*addresses);
    uint64_t at = driver::AddressOf(addresses_.get());
    for (const Descriptor& part : parts_) {
      auto mapped = driver::MapShared(part, at, part_bytes);
      KVTIER_TRY(mapped);
      mappings_.push_back(std::move(mapped->mapping));
      const auto engine = CopyEngine::Of(mapped->ordinal);
      KVTIER_TRY(engine);
      gpu_->places.push_back({at, at + part_bytes, *engine});
      at += part_bytes;
    }
    return {};
  }

  [[nodiscard]] std::byte* memory() const override {
    return static_cast<std::byte*>(addresses_.get());
  }
  [[nodiscard]] Gpu* gpu() const override { return gpu_.get(); }

  [[nodiscard]] std::vector<int> Share() const override {
    std::vector<int> descriptors(parts_.size());
    std::ranges::transform(parts_, descriptors.begin(), &Descriptor::get);
    return descriptors;
  }

  Result<> Back(Extent /*extent*/) override { return {}; }

  [[nodiscard]] std::string Describe() const override {
    std::vector<int> ordinals;
    ordinals.reserve(parts_.size());
    for (const Place& place : gpu_->places) ordinals.push_back(place.gpu->context().ordinal);
    return fmt::format("memory of GPU {}", fmt::join(ordinals, ", "));
  }

 private:
  const std::vector<Descriptor> parts_;
  driver::Resource addresses_;
  std::vector<driver::Resource> mappings_;
  const std::unique_ptr<Gpu> gpu_ = std::make_unique<Gpu>(Gpu{.is_device = true});
};

}  // namespace

Result<std::unique_ptr<Device>> OpenGpuDevice(uint64_t size_bytes, const TierConfig& config) {
  std::vector<Descriptor> parts;
  for (const int ordinal : config.devices) {
    const auto engine = CopyEngine::Of(ordinal);
    KVTIER_TRY(engine);
    const driver::Scope scope((*engine)->context());
    auto part =
        driver::CreateShared((*engine)->context(), PartBytes(size_bytes, config.devices.size()));
    if (!part && part.error().code == ErrorCode::kUnavailable) {
      part.error().message += "; lower the tier's capacity_gb, or leave more of the GPU free";
    }
    KVTIER_TRY(part);
    parts.push_back(std::move(*part));
  }
  return AttachGpuDevice(size_bytes, std::move(parts));
}

Result<std::unique_ptr<Device>> AttachGpuDevice(uint64_t size_bytes,
                                                std::vector<Descriptor> descriptors) {
  if (descriptors.empty()) return Fail(ErrorCode::kConfig, "a GPU memory tier needs a device");
  KVTIER_TRY(driver::Start());
  const uint64_t part_bytes = PartBytes(size_bytes, descriptors.size());
  auto device = std::make_unique<GpuDevice>(std::move(descriptors));
  KVTIER_TRY(device->Map(part_bytes));
  return device;
}

}  // namespace kvtier
