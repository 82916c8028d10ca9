#include "cluster/node/gauge.h"

#include <algorithm>

#include "host/drive.h"

namespace kvtier::cluster {
namespace {

constexpr auto kSpacePatience = std::chrono::milliseconds(200);

Result<uint64_t> RoomOn(const Drive& drive) {
  std::error_code error;
  const uint64_t free = std::filesystem::space(drive.folder(), error).available;
  return error ? 0 : free - std::min(free, drive.min_free_bytes);
}

}  // namespace

Gauge::Gauge(Pool& pool, const Config& config)
    : limits_(pool.stack().tiers().size()), queue_(pool.writer().write_behind()) {
  for (const Level& level : pool.stack().levels()) {
    if (level.local == nullptr) continue;
    const auto named =
        std::ranges::find(config.tiers, level.local->Stats().name, &TierConfig::name);
    const TierConfig* its = named != config.tiers.end() ? &*named
                            : config.fallback_local     ? &*config.fallback_local
                                                        : nullptr;
    const bool copied = std::ranges::any_of(
        level.through, [](const Level* to) { return to->local != nullptr && !to->skipped(); });
    if (its != nullptr && !copied) parts_.push_back({level.local, its});
  }
  std::ranges::fill(limits_, UINT64_MAX);
  MeasureDrives();
}

void Gauge::MeasureDrives() {
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (!parts_[i].tier->persistent()) continue;
    if (parts_[i].config->raw) {
      limits_[i] =
          static_cast<uint64_t>(static_cast<double>(parts_[i].tier->Stats().capacity_bytes) *
                                parts_[i].config->low_watermark);
      continue;
    }
    uint64_t limit = parts_[i].tier->Stats().used_bytes;
    for (const auto& room : AskDrives(DrivesOf(*parts_[i].config), Now() + kSpacePatience, RoomOn))
      limit += room.value_or(0);
    limits_[i] = limit;
  }
}

Load Gauge::Read() const {
  Load load{.used_bytes = queue_ != nullptr ? queue_->queued_bytes() : 0, .draining = draining_};
  for (size_t i = 0; i < parts_.size(); ++i) {
    const auto& [tier, config] = parts_[i];
    if (!tier->usable()) continue;
    uint64_t capacity = limits_[i];
    // A full tier swings between its watermarks, which is no room.
    if (config->capacity_bytes)
      capacity =
          std::min(capacity, static_cast<uint64_t>(static_cast<double>(*config->capacity_bytes) *
                                                   config->low_watermark));
    load.capacity_bytes += capacity;
    load.used_bytes += tier->Stats().used_bytes;
  }
  load.used_bytes = std::min(load.used_bytes, load.capacity_bytes);
  return load;
}

}  // namespace kvtier::cluster
