#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/device.h"
#include "kvtier/config.h"

// The library holds no SPDK. The `kvtier` command loads a module that does, from src/spdk.

namespace kvtier {

inline std::string ControllerName(const SpdkConfig& spdk, size_t index) {
  return index == 0 ? spdk.controller : spdk.controller + '_' + std::to_string(index);
}

/// The names of a tier's drives.
inline std::vector<std::string> BdevsOf(const SpdkConfig& spdk) {
  std::vector<std::string> names = spdk.bdevs;
  for (size_t i = 0; spdk.bdevs.empty() && i < spdk.pci.size(); ++i)
    names.push_back(ControllerName(spdk, i) + "n1");
  return names;
}

/// What the module exports, as `kvtier_spdk`.
struct SpdkModule {
  /// Starts SPDK, if this is the first call. Its transfers must be aligned, as a raw device's.
  Result<std::unique_ptr<Device>> (*open)(const SpdkConfig& spdk, const std::string& bdev);
};

/// How this process finds the module. Until it is called, FindSpdk() fails.
void FindSpdkWith(Result<const SpdkModule*> (*find)());
Result<const SpdkModule*> FindSpdk();

}  // namespace kvtier
