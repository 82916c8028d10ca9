#include "host/raw_drive.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/filesystem.h"
#include "base/log.h"
#include "base/random.h"
#include "device/bdev.h"
#include "tier/tombstones.h"

namespace kvtier {
namespace {

/// SPDK maps its memory and resets each controller.
constexpr auto kSpdkStartTime = std::chrono::seconds(55);

Result<std::shared_ptr<Label>> OpenAndReadLabel(const Drive& drive, RawAccess access) {
  const auto device = OpenWholeDrive(drive, access);
  KVTIER_TRY(device);
  // A RAM disk is this process's own memory.
  if (drive.spdk && drive.spdk->ram_disk_mb > 0) KVTIER_TRY(Label::Write(**device, drive.path));
  const auto ends = DriveEnds::Read(**device, drive.path);
  KVTIER_TRY(ends);
  return Label::From(*ends, *device, drive.path);
}

}  // namespace

bool UsesSpdk(const Config& config) {
  return std::ranges::any_of(config.tiers,
                             [](const TierConfig& tier) { return tier.enabled && tier.spdk; });
}

std::chrono::seconds StartTimeOf(std::span<const Drive> drives) {
  const auto is_bdev = [](const Drive& drive) { return drive.spdk.has_value(); };
  return std::ranges::any_of(drives, is_bdev) ? kSpdkStartTime : std::chrono::seconds(0);
}

Result<std::shared_ptr<Device>> OpenWholeDrive(const Drive& drive, RawAccess access) {
  auto device = drive.spdk ? FindSpdk().and_then([&](const SpdkModule* module) {
    return module->open(*drive.spdk, drive.bdev);
  })
                           : OpenRawDevice(drive.path, access);
  KVTIER_TRY(device);
  return std::shared_ptr<Device>(*std::move(device));
}

Result<std::shared_ptr<Label>> OpenFormatted(const Drive& drive, RawAccess access) {
  if (access == RawAccess::kRead) return OpenAndReadLabel(drive, access);
  if (!drive.spdk) KVTIER_TRY(OpenAndReadLabel(drive, RawAccess::kRead));
  auto label = OpenAndReadLabel(drive, access);
  if (label) KVTIER_TRY((*label)->Lock());
  return label;
}

Currency CurrencyOf(Label& label, const std::filesystem::path& folder,
                    const Generations& generations, const Manifest* manifest) {
  if (SumOf(generations) < label.clears()) return {};
  const uint64_t mark = label.mark();
  const auto is_mark = [&](const Tombstone& one) {
    return one.kind == Tombstone::Kind::kLabel && one.first == mark;
  };
  return {manifest != nullptr && manifest->HasMark(mark),
          std::ranges::any_of(ReadTombstones(folder).value_or(std::vector<Tombstone>()), is_mark)};
}

Currency CurrencyOf(Label& label, const std::filesystem::path& folder) {
  const auto generations = Directory::ReadGenerations(folder).value_or(std::nullopt);
  if (!generations) return {};
  const auto manifest = Manifest::OpenToRead(folder / "manifest.sqlite3");
  return CurrencyOf(label, folder, *generations, manifest ? manifest->get() : nullptr);
}

Result<> Bind(const Drive& drive, const std::shared_ptr<Label>& label, Directory& directory,
              Manifest& manifest) {
  const std::filesystem::path& folder = directory.folder();
  const Currency current = CurrencyOf(*label, folder, directory.generations(), &manifest);
  if (!current.removals) {
    const std::filesystem::path list = folder / kTombstonesFile;
    if (unlink(list.c_str()) != 0 && errno != ENOENT) return FailErrno("delete", list.native());
    KVTIER_TRY(SyncDirectory(folder));
  }
  if (!current.manifest) {
    if (label->mark() != 0) {
      Warn("{} starts empty, since {} does not have its latest manifest", drive.path.native(),
           folder.native());
    }
    KVTIER_TRY(manifest.Reset());
  }
  // A new mark outdates whatever folder the drive had before.
  const uint64_t mark = current.any() ? label->mark() : RandomId();
  KVTIER_TRY(label->Update(mark, SumOf(directory.generations())));
  directory.ReportTo(label);
  manifest.SetMarks({mark, mark});
  return current.manifest ? Result<>() : manifest.Apply({}, true);
}

}  // namespace kvtier
