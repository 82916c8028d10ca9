#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "base/clock.h"
#include "base/worker_pool.h"
#include "device/file_device.h"
#include "kvtier/config.h"
#include "pool/pool.h"

namespace kvtier {

class Seats;

std::unique_ptr<ObjectStore> MakeObjectStore(const TierConfig& tier);

/// What a pool takes from the world outside, so that tests can break it.
struct Environment {
  std::function<Result<std::unique_ptr<Device>>(const std::filesystem::path&, bool direct_io)>
      open_file = OpenFileDevice;
  Clock clock = Now;
  std::function<std::unique_ptr<ObjectStore>(const TierConfig&)> make_store = MakeObjectStore;
  /// How long the tiers have to open, all at once.
  std::chrono::nanoseconds patience = kProbePatience;
  /// The owner's, if there is one. A drive is used only with its seat.
  std::weak_ptr<Seats> seats{};
};

/// Whether tiers are enabled, and none of them is persistent.
bool IsMemoryOnly(const Config& config);
/// Whether the config gives other stores no place to find its pool.
bool IsPrivate(const Config& config);

std::shared_ptr<WorkerPool> MakeCopyWorkers(const Config& config);

/// Opens the tiers of a valid config. Those that cannot be used are logged and skipped, and the
/// fallback stands in if no persistent one is left. A disk or shared tier that is skipped joins the
/// pool when it works.
Result<std::unique_ptr<Pool>> OpenPool(const Config& config, const Environment& environment = {});

}  // namespace kvtier
